//! llama.cpp's vocabularies and cases, whose ids come from Hugging Face's tokenizers.

use std::collections::HashMap;
use std::path::PathBuf;

use trefoil_gguf::Gguf;
use trefoil_text::Tokenizer;

use crate::support::{external, for_texts, from_gguf, read, vocabulary_of};

fn check(tokenizer: &Tokenizer, texts: PathBuf, ids: PathBuf) {
    let texts = read(texts);
    let ids = read(ids);
    let texts: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
    assert!(texts.len() >= 46 && texts.len() == ids.lines().count());
    for (text, line) in texts.into_iter().zip(ids.lines()) {
        let expected: Vec<u32> = line.split_whitespace().map(|id| id.parse().unwrap()).collect();
        assert_eq!(tokenizer.encode(text).unwrap(), expected, "{text:?}");
        assert_eq!(tokenizer.decode(&expected), text);
    }
}

/// Takes every vocabulary that has its cases beside it, as in llama.cpp's `models/` folder.
#[test]
fn every_vocabulary_gives_its_ids() {
    let Some(shared) = external("TREFOIL_SHARED") else { return };
    let files = std::fs::read_dir(shared.join("tokenizers")).unwrap();
    let mut cases: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    cases.retain(|path| path.extension().is_some_and(|ending| ending == "inp"));
    assert!(cases.len() >= 2);
    for texts in cases {
        println!("{}", texts.display());
        check(&from_gguf(texts.with_extension("")), texts.clone(), texts.with_extension("out"));
    }
}

#[test]
fn llama3() {
    let (Some(shared), Some(replica)) = (external("TREFOIL_SHARED"), external("TREFOIL_REPLICA"))
    else {
        return;
    };
    let tokenizer = from_gguf(replica);
    let path = |ending| shared.join(format!("replica/llama3-cases.{ending}"));
    check(&tokenizer, path("inp"), path("out"));
    assert!(tokenizer.end_of_turn_ids().contains(&128_009));
    assert!(tokenizer.min_tokens(100_000_000) > 131_072);
}

/// Against SentencePiece's rule in its plainest form. Runs of spaces all have one score.
#[test]
fn sentencepiece_joins_the_leftmost_best_pair() {
    let Some(shared) = external("TREFOIL_SHARED") else { return };
    let file = Gguf::open(shared.join("tokenizers/ggml-vocab-llama-spm.gguf")).unwrap();
    let vocabulary = vocabulary_of(&file);
    let tokenizer = Tokenizer::from_vocabulary(vocabulary.clone()).unwrap();
    let ids: HashMap<&str, usize> = vocabulary.tokens.iter().map(|t| &**t).zip(0..).collect();
    for_texts("( {1,40}|-{1,20}|={1,9}|a{1,9}|the|ing|[a-z.]){1,8}", |text| {
        let mut pieces: Vec<String> =
            format!(" {text}").replace(' ', "▁").chars().map(Into::into).collect();
        loop {
            let joins = pieces.windows(2).enumerate().filter_map(|(at, pair)| {
                ids.get(&*pair.concat()).map(|&id| (at, vocabulary.scores[id]))
            });
            let Some((at, _)) = joins.min_by(|a, b| b.1.total_cmp(&a.1)) else { break };
            let right = pieces.remove(at + 1);
            pieces[at] += &right;
        }
        let expected: Vec<_> = pieces.iter().map(|piece| ids[&**piece] as u32).collect();
        assert_eq!(tokenizer.encode(text).unwrap(), expected);
    });
}
