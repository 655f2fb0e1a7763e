// Embeds each line of a file with llama.cpp, on the CPU, and writes the vectors as f32.
// Usage: embed MODEL.gguf TEXTS OUT.f32 THREADS
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "llama.h"

// Its attention spans a whole batch, so larger ones are slower. A longer text goes alone.
constexpr int BATCH_TOKENS = 128;
constexpr int MAX_TOKENS = 512, MAX_TEXTS = 32;

static void require(bool condition, const char *failure) {
    if (condition) return;
    std::fprintf(stderr, "%s\n", failure);
    std::exit(1);
}

int main(int argc, char **argv) {
    require(argc == 5, "usage: embed MODEL.gguf TEXTS OUT.f32 THREADS");
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    llama_backend_init();
    llama_model_params model_params = llama_model_default_params();
    model_params.n_gpu_layers = 0;
    llama_model *model = llama_model_load_from_file(argv[1], model_params);
    require(model, "it cannot load this file");

    llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = params.n_ubatch = MAX_TOKENS;
    params.n_seq_max = MAX_TEXTS;
    params.n_threads = params.n_threads_batch = std::atoi(argv[4]);
    params.embeddings = params.kv_unified = true;
    llama_context *context = llama_init_from_model(model, params);
    require(context, "it cannot create a context");

    std::vector<std::vector<llama_token>> texts;
    std::ifstream lines(argv[2]);
    for (std::string line; std::getline(lines, line);) {
        std::vector<llama_token> ids(MAX_TOKENS);
        const int count = llama_tokenize(
            llama_model_get_vocab(model), line.data(), line.size(), ids.data(), ids.size(), true, false);
        require(count > 0, "a text is too long");
        texts.emplace_back(ids.begin(), ids.begin() + count);
    }

    const int width = llama_model_n_embd(model);
    std::vector<float> vectors;
    llama_batch batch = llama_batch_init(MAX_TOKENS, 0, 1);
    const auto start = std::chrono::steady_clock::now();
    for (size_t next = 0; next < texts.size();) {
        int count = 0;
        batch.n_tokens = 0;
        do {
            for (size_t position = 0; position < texts[next].size(); position++) {
                const int row = batch.n_tokens++;
                batch.token[row] = texts[next][position];
                batch.pos[row] = position;
                batch.n_seq_id[row] = 1;
                batch.seq_id[row][0] = count;
                batch.logits[row] = true;
            }
            count++, next++;
        } while (next < texts.size() && count < MAX_TEXTS &&
                 batch.n_tokens + int(texts[next].size()) <= BATCH_TOKENS);
        llama_memory_clear(llama_get_memory(context), false);
        require(llama_decode(context, batch) == 0, "llama_decode failed");
        for (int text = 0; text < count; text++) {
            const float *vector = llama_get_embeddings_seq(context, text);
            require(vector, "the model does not pool");
            vectors.insert(vectors.end(), vector, vector + width);
        }
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::fprintf(stderr, "Embedded them in %f s.\n", time.count());

    std::ofstream out(argv[3], std::ios::binary);
    out.write(reinterpret_cast<const char *>(vectors.data()), vectors.size() * sizeof(float));
    out.close();
    require(out.good(), "it cannot write the vectors");
}
