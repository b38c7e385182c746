// A program on llama.cpp that knows nothing of opmeter. It prints a hash of the logits of each batch.
//
//   llama MODEL [threads=N] [flash=0|1] [gpu=N] [ubatch=N] [sequences=N] [watch=OP|all] [stop=OP] STEP...
//
// A step is `prompt:N`, `encode:N`, `generate:N`, `parallel:N` (a token for each of N sequences), `invalid`,
// `warmup:0|1`, `polls`, which prints how often ggml has asked whether to abort, or `abort`, after which the answer is
// yes. With `watch`, its own callback prints each node of that operator once it is computed. With `stop`, it gives up
// the graph there.

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *watched, *stop;
static int positions[4], polls;
static bool is_aborting;

static bool count_poll(void *data) {
  ++*(int *)data;
  return is_aborting;
}

static bool print_node(struct ggml_tensor *node, bool is_question, void *data) {
  const char *op = ggml_op_desc(node);
  bool is_stop = stop && !strcmp(stop, op);
  if (is_question) return is_stop || (watched && (!strcmp(watched, "all") || !strcmp(watched, op)));
  long long computed = ggml_nelements(node);
#ifdef HAS_GGML_TENSOR_FLAG_COMPUTE
  if (!(node->flags & GGML_TENSOR_FLAG_COMPUTE)) computed = 0;
#endif
  printf("%s %s %lld\n", (const char *)data, op, computed);
  return !is_stop;
}

// Token `place` is of sequence `place % sequences`.
static void decode(struct llama_context *context, int count, int sequences, int token) {
  struct llama_batch batch = llama_batch_init(count, 0, 1);
  batch.n_tokens = count;
  for (int place = 0; place < count; place++) {
    int sequence = place % sequences;
    batch.token[place] = token;
    batch.pos[place] = token < 0 ? positions[sequence] : positions[sequence]++;
    batch.n_seq_id[place] = 1;
    batch.seq_id[place][0] = sequence;
    batch.logits[place] = place >= count - sequences;
  }
  int status = llama_decode(context, batch);
  const unsigned char *logits = status ? NULL : (const unsigned char *)llama_get_logits_ith(context, count - 1);
  unsigned long hash = 0;
  int bytes = sizeof(float) * llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  for (int byte = 0; logits && !stop && byte < bytes; byte++) hash = 31 * hash + logits[byte];
  printf("batch %d %lx\n", status, hash);
  llama_batch_free(batch);
}

static void log_nothing(enum ggml_log_level level, const char *text, void *data) { (void)level, (void)text, (void)data; }

int main(int count, char **words) {
  llama_log_set(log_nothing, NULL);
  llama_backend_init();
  struct llama_model_params loading = llama_model_default_params();
  struct llama_context_params options = llama_context_default_params();
  int threads = 1, flash = 0, word = 2;
  loading.n_gpu_layers = 0;
  for (; word < count && strchr(words[word], '='); word++) {
    sscanf(words[word], "threads=%d", &threads);
    sscanf(words[word], "flash=%d", &flash);
    sscanf(words[word], "gpu=%d", &loading.n_gpu_layers);
    sscanf(words[word], "ubatch=%u", &options.n_ubatch);
    sscanf(words[word], "sequences=%u", &options.n_seq_max);
    if (!strncmp(words[word], "watch=", 6)) watched = words[word] + 6;
    if (!strncmp(words[word], "stop=", 5)) stop = words[word] + 5;
  }
  options.n_threads = options.n_threads_batch = threads;
  options.n_ctx = 1024 * options.n_seq_max;
  options.abort_callback = count_poll;
  options.abort_callback_data = &polls;
#ifdef HAS_LLAMA_FLASH_ATTN_TYPE_ENABLED
  options.flash_attn_type = flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
#else
  options.flash_attn = flash;
#endif
  if (watched || stop) {
    options.cb_eval = print_node;
    options.cb_eval_user_data = "node";
  }
  struct llama_model *model = llama_model_load_from_file(words[1], loading);
  struct llama_context *context = model ? llama_init_from_model(model, options) : NULL;
  if (!context) return 1;

  for (int number; word < count; word++) {
    if (sscanf(words[word], "prompt:%d", &number)) {
      decode(context, number, 1, 300);
    } else if (sscanf(words[word], "parallel:%d", &number)) {
      decode(context, number, number, 300);
    } else if (sscanf(words[word], "generate:%d", &number)) {
      while (number--) decode(context, 1, 1, 300 + number % 100);
    } else if (sscanf(words[word], "encode:%d", &number)) {
      llama_token tokens[512] = {300};
      printf("encoded %d\n", llama_encode(context, llama_batch_get_one(tokens, number)));
    } else if (sscanf(words[word], "warmup:%d", &number)) {
      llama_set_warmup(context, number);
    } else if (!strcmp(words[word], "abort")) {
      is_aborting = true;
    } else if (!strcmp(words[word], "polls")) {
      printf("polls %d\n", polls);
    } else {
      decode(context, 1, 1, -5);
    }
  }
  llama_free(context);
  llama_model_free(model);
  return 0;
}
