#include "batch/diff/gguf.h"

#include "base/json.h"
#include "base/log.h"
#include "batch/diff/entry.h"
#include "batch/diff/rows.h"
#include "model/side_file.h"

/* Far more than any model has. Each becomes a tensor, however few bytes the file has. */
enum { MAX_EXPERTS = 4096 };

enum treatment { AS_IS, AS_QUERIES, AS_KEYS, AS_EXPERTS };

/* A module of a layer, as llama.cpp and as transformers call it. */
struct module {
	const char *gguf, *hf;
	enum treatment treatment;
};

static const struct module common_modules[] = {
	{ "attn_norm", "input_layernorm", AS_IS },
	{ "attn_q", "self_attn.q_proj", AS_QUERIES },
	{ "attn_k", "self_attn.k_proj", AS_KEYS },
	{ "attn_v", "self_attn.v_proj", AS_IS },
	{ "attn_output", "self_attn.o_proj", AS_IS },
	{ "ffn_norm", "post_attention_layernorm", AS_IS },
	{ "ffn_gate", "mlp.gate_proj", AS_IS },
	{ "ffn_up", "mlp.up_proj", AS_IS },
	{ "ffn_down", "mlp.down_proj", AS_IS },
	{ 0 },
};

/* An expert's name follows the family's `experts` and the expert's number. */
static const struct module llama_modules[] = {
	{ "ffn_gate_inp", "block_sparse_moe.gate", AS_IS },
	{ "ffn_gate_exps", "w1", AS_EXPERTS },
	{ "ffn_down_exps", "w2", AS_EXPERTS },
	{ "ffn_up_exps", "w3", AS_EXPERTS },
	{ 0 },
};

static const struct module qwen_modules[] = {
	{ "attn_q_norm", "self_attn.q_norm", AS_IS },
	{ "attn_k_norm", "self_attn.k_norm", AS_IS },
	{ "ffn_gate_inp", "mlp.gate", AS_IS },
	{ "ffn_gate_exps", "gate_proj", AS_EXPERTS },
	{ "ffn_down_exps", "down_proj", AS_EXPERTS },
	{ "ffn_up_exps", "up_proj", AS_EXPERTS },
	{ "ffn_gate_inp_shexp", "mlp.shared_expert_gate", AS_IS },
	{ "ffn_gate_shexp", "mlp.shared_expert.gate_proj", AS_IS },
	{ "ffn_down_shexp", "mlp.shared_expert.down_proj", AS_IS },
	{ "ffn_up_shexp", "mlp.shared_expert.up_proj", AS_IS },
	{ 0 },
};

static const struct family {
	const char *model_type;	  /* in config.json */
	const char *architecture; /* in a GGUF file */
	const struct module *modules;
	const char *experts;
	bool interleaves; /* the two halves of each head of Q and K */
} families[] = {
	{ "llama", "llama", llama_modules, "block_sparse_moe.experts", true },
	{ "mistral", "llama", llama_modules, "block_sparse_moe.experts", true },
	{ "mixtral", "llama", llama_modules, "block_sparse_moe.experts", true },
	{ "qwen2", "qwen2", qwen_modules, "mlp.experts", false },
	{ "qwen2_moe", "qwen2moe", qwen_modules, "mlp.experts", false },
	{ "qwen3", "qwen3", qwen_modules, "mlp.experts", false },
	{ "qwen3_moe", "qwen3moe", qwen_modules, "mlp.experts", false },
};

struct translation {
	const struct tmt_container *gguf, *hf;
	struct tmt_buffer *gguf_entries, *hf_entries;
	struct tmt_arena *arena;
	const struct family *family;
	const char
		*prefix; /* of the names below the head: "model.", or "" for a model without one */
	bool is_untied;	 /* config.json says that the head is not the embeddings */
};

static struct tmt_span architecture_of(const struct tmt_container *container)
{
	struct tmt_span text;
	struct tmt_span item = tmt_cbor_get(container->model->attributes, "general.architecture");
	return tmt_cbor_text(item, &text) ? text : TMT_NO_SPAN;
}

bool tmt_gguf_is_one_side(const struct tmt_sides *sides)
{
	return !architecture_of(sides->batches[TMT_SIDE_A].root).bytes !=
	       !architecture_of(sides->batches[TMT_SIDE_B].root).bytes;
}

static int refuse_family(const struct tmt_container *container, struct tmt_span name,
			 struct tmt_error *err)
{
	TMT_BUFFER(known);
	TMT_FOR_ARRAY(family, families)
		tmt_buffer_printf(&known, "%s%s", known.len ? ", " : "", family->model_type);
	return tmt_fail(err, ENOTSUP, "%s: --pair gguf does not know the family '%s', only %s",
			container->source->name, TMT_SHOW(name), tmt_buffer_string(&known));
}

/* Adds nothing if the model has no config.json. */
static int read_config(const struct tmt_container *container, struct tmt_buffer *config,
		       struct tmt_error *err)
{
	const struct tmt_tensor *file =
		tmt_side_file_find(container->model, TMT_SPAN("config.json"));
	TMT_BUFFER(text);
	if (!file)
		return 0;
	int rc = tmt_side_file_read(container->runtime, file, &text, err);
	if (rc == 0)
		rc = tmt_json_parse_python(tmt_span_trim_text(tmt_buffer_span(&text)), config, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s: config.json", container->source->name) : 0;
}

/* The GGUF file decides, and a config.json must agree with it. */
static int choose_family(struct translation *t, struct tmt_error *err)
{
	struct tmt_span architecture = architecture_of(t->gguf), model_type;
	TMT_FOR_ARRAY(family, families)
		if (!t->family && tmt_span_is(architecture, family->architecture))
			t->family = family;
	if (!t->family)
		return refuse_family(t->gguf, architecture, err);
	TMT_BUFFER(buffer);
	TMT_TRY(read_config(t->hf, &buffer, err));
	struct tmt_span config = buffer.len > 0 ? tmt_buffer_span(&buffer) : TMT_NO_SPAN;
	struct tmt_span tie = tmt_cbor_get(config, "tie_word_embeddings");
	t->is_untied = tie.bytes && (uint8_t)*tie.bytes == TMT_CBOR_FALSE;
	if (!tmt_cbor_text(tmt_cbor_get(config, "model_type"), &model_type))
		return 0;
	TMT_FOR_ARRAY(family, families) {
		if (!tmt_span_is(model_type, family->model_type))
			continue;
		if (tmt_span_is(architecture, family->architecture))
			return 0;
		return tmt_fail(err, ENOTSUP, "%s is of the family '%s', but %s of '%s'",
				t->hf->source->name, family->model_type, t->gguf->source->name,
				t->family->architecture);
	}
	return refuse_family(t->hf, model_type, err);
}

/* 0 if there is no such number. A format that holds only text has it as digits. */
static uint64_t attention_setting(const struct translation *t, const char *name)
{
	TMT_BUFFER(key);
	tmt_buffer_printf(&key, "%s.attention.%s", t->family->architecture, name);
	struct tmt_span text,
		item = tmt_cbor_get(t->gguf->model->attributes, tmt_buffer_string(&key));
	uint64_t count;
	return tmt_cbor_uint(item, &count) ||
			       (tmt_cbor_text(item, &text) && tmt_span_to_u64(text, &count)) ?
		       count :
		       0;
}

/* A NULL name is one that ran out of memory. */
static void add_entry(struct tmt_buffer *entries, const struct tmt_container *container,
		      const struct tmt_tensor *tensor, const char *name)
{
	struct tmt_diff_entry entry = { container, tensor, name ? tmt_span_of(name) : TMT_NO_SPAN };
	tmt_buffer_add(entries, &entry, sizeof(entry));
	entries->failed |= !name;
}

static void add_as_it_is(struct tmt_buffer *entries, const struct tmt_container *container,
			 const struct tmt_tensor *tensor)
{
	struct tmt_diff_entry entry = { container, tensor, tensor->name };
	tmt_buffer_add(entries, &entry, sizeof(entry));
}

static int restore_heads(const struct translation *t, enum treatment treatment,
			 const struct tmt_tensor **tensor, struct tmt_error *err)
{
	uint64_t heads = treatment == AS_KEYS ? attention_setting(t, "head_count_kv") : 0;
	heads = heads ?: attention_setting(t, "head_count");
	if (heads == 0)
		return tmt_malformed(
			err,
			"the order of its rows depends on %s.attention.head_count, which is missing",
			t->family->architecture);
	return tmt_rows_deinterleave(*tensor, heads, t->arena, tensor, err);
}

static int add_experts(const struct translation *t, const struct tmt_tensor *stack, uint64_t layer,
		       const struct module *module, const char *ending, struct tmt_error *err)
{
	if (stack->rank < 2 || stack->shape[0] == 0 || stack->shape[0] > MAX_EXPERTS)
		return tmt_malformed(err, "it is no stack of 1 to %d experts", MAX_EXPERTS);
	TMT_TRY(tmt_model_check_count(TMT_ITEM_COUNT(t->gguf_entries, struct tmt_diff_entry), err));
	for (uint64_t i = 0; i < stack->shape[0]; i++) {
		const struct tmt_tensor *expert;
		TMT_TRY(tmt_rows_take(stack, i, t->arena, &expert, err));
		add_entry(t->gguf_entries, t->gguf, expert,
			  tmt_arena_printf(t->arena, "%slayers.%" PRIu64 ".%s.%" PRIu64 ".%s%s",
					   t->prefix, layer, t->family->experts, i, module->hf,
					   ending));
	}
	return 0;
}

static const struct module *find_module(const struct module *modules, struct tmt_span name)
{
	while (modules->gguf && !tmt_span_is(name, modules->gguf))
		modules++;
	return modules->gguf ? modules : NULL;
}

/* Takes "blk.LAYER.MODULE" apart. NULL for any other name. */
static const struct module *parse_module(const struct family *family, struct tmt_span name,
					 uint64_t *layer)
{
	if (!tmt_span_starts(name, "blk."))
		return NULL;
	name = tmt_span_after(name, strlen("blk."));
	const char *dot = memchr(name.bytes, '.', name.len);
	struct tmt_span digits = { name.bytes, dot ? (size_t)(dot - name.bytes) : 0 };
	if (!dot || !tmt_span_to_u64(digits, layer))
		return NULL;
	name = tmt_span_after(name, digits.len + 1);
	return find_module(common_modules, name) ?: find_module(family->modules, name);
}

static int translate(const struct translation *t, const struct tmt_tensor *tensor,
		     struct tmt_error *err)
{
	/* The converter writes these for NVFP4, whose blocks alone are then not the weights. */
	if (tmt_span_ends(tensor->name, ".scale"))
		return tmt_fail(
			err, ENOTSUP,
			"it scales another tensor, which --pair gguf cannot take into account");
	const char *ending = tmt_span_ends(tensor->name, ".weight") ? ".weight" :
			     tmt_span_ends(tensor->name, ".bias")   ? ".bias" :
								      "";
	struct tmt_span stem = { tensor->name.bytes, tensor->name.len - strlen(ending) };
	uint64_t layer = 0;
	const struct module *module = parse_module(t->family, stem, &layer);
	const char *name;
	if (tmt_span_is(stem, "token_embd")) {
		name = tmt_arena_printf(t->arena, "%sembed_tokens%s", t->prefix, ending);
	} else if (tmt_span_is(stem, "output_norm")) {
		name = tmt_arena_printf(t->arena, "%snorm%s", t->prefix, ending);
	} else if (tmt_span_is(stem, "output")) {
		name = tmt_arena_printf(t->arena, "lm_head%s", ending);
	} else if (!module) {
		add_as_it_is(t->gguf_entries, t->gguf, tensor);
		return 0;
	} else if (module->treatment == AS_EXPERTS) {
		return add_experts(t, tensor, layer, module, ending, err);
	} else {
		if (module->treatment != AS_IS && t->family->interleaves)
			TMT_TRY(restore_heads(t, module->treatment, &tensor, err));
		name = tmt_arena_printf(t->arena, "%slayers.%" PRIu64 ".%s%s", t->prefix, layer,
					module->hf, ending);
	}
	add_entry(t->gguf_entries, t->gguf, tensor, name);
	return 0;
}

static const struct tmt_tensor *find_tensor(const struct tmt_container *container, const char *name)
{
	TMT_FOR_TENSORS(tensor, container->model)
		if (tmt_span_is(tensor->name, name))
			return tensor;
	return NULL;
}

/* A side without a head of its own uses its embeddings as one. */
static void add_tied_head(const struct translation *t)
{
	bool hf_has_head = find_tensor(t->hf, "lm_head.weight");
	if (t->is_untied || hf_has_head == !!find_tensor(t->gguf, "output.weight"))
		return;
	const struct tmt_container *headless = hf_has_head ? t->gguf : t->hf;
	const char *name = hf_has_head ? "token_embd.weight" :
			   *t->prefix  ? "model.embed_tokens.weight" :
					 "embed_tokens.weight";
	const struct tmt_tensor *embeddings = find_tensor(headless, name);
	if (embeddings)
		add_entry(hf_has_head ? t->gguf_entries : t->hf_entries, headless, embeddings,
			  "lm_head.weight");
}

/* The converter drops transformers' rotary frequencies, and may add llama.cpp's. */
static bool is_rotary_table(const struct tmt_container *container, const struct tmt_tensor *tensor)
{
	bool is_hf = tmt_span_ends(tensor->name, "rotary_emb.inv_freq");
	if (!is_hf && !tmt_span_is(tensor->name, "rope_freqs.weight"))
		return false;
	tmt_log(TMT_NOTICE, "%s: left out %s, which follows from the model's settings",
		container->source->name, is_hf ? "each rotary_emb.inv_freq" : "rope_freqs.weight");
	return true;
}

int tmt_gguf_entries_add(struct tmt_buffer entries[static TMT_SIDES], const struct tmt_sides *sides,
			 struct tmt_arena *arena, struct tmt_error *err)
{
	const struct tmt_container *a = sides->batches[TMT_SIDE_A].root,
				   *b = sides->batches[TMT_SIDE_B].root;
	bool is_a = architecture_of(a).bytes;
	if (!tmt_gguf_is_one_side(sides) && is_a)
		return tmt_fail(err, ENOTSUP,
				"both sides are GGUF models, which are paired without --pair");
	if (!tmt_gguf_is_one_side(sides))
		return tmt_fail(
			err, ENOTSUP,
			"--pair gguf needs a GGUF model, but neither side has the attribute general.architecture");
	struct translation t = { .gguf = is_a ? a : b,
				 .hf = is_a ? b : a,
				 .gguf_entries = &entries[is_a ? TMT_SIDE_A : TMT_SIDE_B],
				 .hf_entries = &entries[is_a ? TMT_SIDE_B : TMT_SIDE_A],
				 .arena = arena,
				 .prefix = "model." };
	TMT_TRY(choose_family(&t, err));
	TMT_FOR_TENSORS(tensor, t.hf->model) {
		if (tmt_span_starts(tensor->name, "layers."))
			t.prefix = "";
		if (!is_rotary_table(t.hf, tensor))
			add_as_it_is(t.hf_entries, t.hf, tensor);
	}
	TMT_FOR_TENSORS(tensor, t.gguf->model) {
		int rc = is_rotary_table(t.gguf, tensor) ? 0 : translate(&t, tensor, err);
		if (rc < 0)
			return tmt_fail_in_tensor(err, rc, t.gguf, tensor);
	}
	add_tied_head(&t);
	return 0;
}
