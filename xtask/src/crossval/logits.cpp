// Writes every position's logits as f32 [positions, vocabulary], on the CPU, in one batch.
// Usage: logits MODEL.gguf IDS.txt OUT.f32
// Define BITNET_CPP for the older llama.h that bitnet.cpp carries.
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <vector>

#include "llama.h"

#ifdef BITNET_CPP
#define llama_model_load_from_file llama_load_model_from_file
#define llama_init_from_model llama_new_context_with_model
#define llama_model_free llama_free_model
#endif

// Fixed, so that the reference's rounding cannot depend on the number of cores.
constexpr int THREADS = 2;

static void require(bool condition, const char *failure) {
    if (condition) return;
    std::fprintf(stderr, "%s\n", failure);
    std::exit(1);
}

static void log_errors(ggml_log_level level, const char *text, void *) {
    if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
}

int main(int argc, char **argv) {
    require(argc == 4, "usage: logits MODEL.gguf IDS.txt OUT.f32");
    std::ifstream ids_file(argv[2]);
    const std::vector<llama_token> ids{std::istream_iterator<llama_token>(ids_file), {}};
    const int count = static_cast<int>(ids.size());
    require(count > 0, "there are no ids");

    llama_log_set(log_errors, nullptr);
    llama_backend_init();
    llama_model_params model_params = llama_model_default_params();
    model_params.n_gpu_layers = 0;
#ifndef BITNET_CPP
    ggml_backend_dev_t no_devices[] = {nullptr};
    model_params.devices = no_devices;
#endif
    llama_model *model = llama_model_load_from_file(argv[1], model_params);
    require(model, "it cannot load this file; give --reference-model a file that it reads");
#ifdef BITNET_CPP
    const int vocabulary = llama_n_vocab(model);
#else
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
#endif

    llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = params.n_ubatch = count;
    params.n_threads = params.n_threads_batch = THREADS;
#ifndef BITNET_CPP
    // Its flash attention may add up values in f16, which would make it a blunter reference.
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
#endif
    llama_context *context = llama_init_from_model(model, params);
    require(context, "it cannot create a context");

    llama_batch batch = llama_batch_init(count, 0, 1);
    batch.n_tokens = count;
    for (int i = 0; i < count; i++) {
        require(ids[i] >= 0 && ids[i] < vocabulary, "an id is outside its vocabulary");
        batch.token[i] = ids[i];
        batch.pos[i] = i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = true;
    }
    require(llama_decode(context, batch) == 0, "llama_decode failed");

    std::ofstream out(argv[3], std::ios::binary);
    for (int i = 0; i < count; i++) {
        const float *row = llama_get_logits_ith(context, i);
        out.write(reinterpret_cast<const char *>(row), vocabulary * sizeof(float));
    }
    out.close();
    require(out.good(), "it cannot write the logits");

    llama_batch_free(batch);
    llama_free(context);
    llama_model_free(model);
    llama_backend_free();
}
