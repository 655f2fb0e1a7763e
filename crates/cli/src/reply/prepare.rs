//! From flags to settings: their files are read, and the model is loaded.

use anyhow::{Context, Error, Result, anyhow, bail};
use trefoil::{Model, ModelOptions, Sampling, Template};
use trefoil_files::FileError;

use super::settings::{ReplySettings, check_thinking, start_receipt};
use crate::error::usage;
use crate::flags::{Format, ReplyFlags};
use crate::terminal::note;
use crate::{input, quantized};

/// Where a continuation of plain text stops by default: it has no turn to end.
const RAW_MAX_TOKENS: usize = 128;

impl ReplyFlags {
    /// Checks the flags and reads their files, and only then loads the model, which is slow.
    /// `defaults` gives the sampling settings that no flag sets.
    pub(crate) fn prepare(self, defaults: fn(&Model) -> Sampling) -> Result<ReplySettings> {
        self.sampling.over(Sampling::default())?;
        let mut options = self.run.options()?;
        options.template = input::template(&self.template).context("--template")?;
        options.date.clone_from(&self.date);
        if self.system.is_some() && options.template == Template::Raw {
            return Err(usage("--system needs a chat template, which --template raw turns off"));
        }
        let schema = self.json_schema.as_deref().map(input::schema);
        let schema = schema.transpose().context("--json-schema")?;
        let from_file = self.prompt_file.as_deref().map(input::clean_text).transpose();
        let from_file =
            from_file.map_err(|error| self.in_tokens(&error, &options).unwrap_or(error));
        let from_file = from_file.context("--prompt-file")?;
        let piped = self.takes_piped_text.then(input::piped_text).transpose()?.flatten();
        let prompt = input::joined([piped, from_file, self.prompt].into_iter().flatten());
        let first_receipt = start_receipt(self.receipt.as_deref())?;

        let source = self.model.locate()?;
        let converted = self.run.converted(&source)?;
        if let Some(receipt) = &first_receipt {
            let is_file = matches!(options.template, Template::Jinja(_));
            receipt.spare(is_file.then_some(&self.template))?;
            receipt.spare(self.prompt_file.iter().chain(&self.json_schema))?;
            receipt.spare(self.takes_piped_text.then_some("-"))?;
            receipt.spare(self.run.load.files().chain(source.files()).chain(converted.files()))?;
        }
        let model = converted.load(&options)?;
        if self.system.is_some() && model.chat_template().is_none() {
            bail!(
                "--system needs a chat template, and this model has none; give it one with \
                 --template, or put the text in the prompt"
            );
        }
        if self.parse_special && model.chat_template().is_some() {
            bail!("--parse-special is for a prompt that you lay out yourself; add --template raw");
        }
        check_thinking(&model, self.thinking)?;
        if self.run.quantize.is_none() {
            quantized::suggestion(&source, &model).into_iter().for_each(note);
        }
        let raw_limit = model.chat_template().is_none().then_some(RAW_MAX_TOKENS);
        Ok(ReplySettings {
            prompt,
            system: self.system,
            format: self.format,
            sampling: self.sampling.over(defaults(&model))?,
            max_tokens: self.max_new_tokens.or(raw_limit),
            thinking: self.thinking,
            parses_special: self.parse_special,
            sets_thought_apart: self.sets_thought_apart && self.format == Format::Human,
            schema,
            stop: self.stop,
            speculate: !self.no_speculation,
            receipt_path: self.receipt,
            first_receipt,
            model,
        })
    }

    /// Restates the refusal of a prompt that was too large to read in terms of the model's context.
    fn in_tokens(&self, error: &Error, options: &ModelOptions) -> Option<Error> {
        let FileError::TooLarge { size, limit, .. } = error.downcast_ref()? else { return None };
        let source = self.model.locate().ok()?;
        let tokenizer = source.load_text(&self.run.load.options()).ok()?.tokenizer;
        // If the file is UTF-16, its text may take only half as many bytes in UTF-8.
        let tokens = tokenizer.min_tokens((size.unwrap_or(*limit) / 2).try_into().ok()?);
        let context = source.load(options).ok()?.context();
        (tokens > context).then(|| {
            anyhow!("{error}\nThat is at least {tokens} tokens, but the context holds {context}; shorten it")
        })
    }
}
