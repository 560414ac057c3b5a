/* Names all that a checkpoint's pickle holds. Keys and indices are joined with slashes, except
 * within a module, whose tensors get the dotted names of its state_dict(). */
#include "base/log.h"
#include "format/format_hint.h"
#include "format/torch/torch.h"

#include <stdio.h>

struct walk {
	struct tmt_torch *torch;
	struct tmt_buffer path;
	/* Values may be shared, so a small pickle can describe an enormous tree. */
	uint64_t steps_left, name_bytes_left;
	unsigned depth;
	struct tmt_error *err;
};

static int visit(struct walk *walk, struct tmt_pickled *value);

static struct tmt_span name_of(const struct walk *walk)
{
	return walk->path.len ? tmt_buffer_span(&walk->path) : TMT_DATA;
}

/* Charges for so many steps, and for the present path. */
static int take_steps(struct walk *walk, uint64_t steps)
{
	if (__builtin_sub_overflow(walk->steps_left, steps, &walk->steps_left) ||
	    __builtin_sub_overflow(walk->name_bytes_left, walk->path.len, &walk->name_bytes_left))
		return tmt_fail(walk->err, EFBIG,
				"its pickle repeats its values too often to name them all");
	return 0;
}

/* Whether a string is binary, and has the words by which arrays are saved or pickled. */
static bool hides_arrays(struct tmt_span bytes)
{
	static const char *const marks[] = { "_rebuild_",	"/data.pkl",
					     "\x93NUMPY",	".npy",
					     "numpy.core.",	"numpy._core.",
					     "\"data_offsets\"" };
	if (!tmt_span_has(bytes, '\0'))
		return false;
	for (size_t i = 0; i < TMT_COUNT(marks); i++)
		if (tmt_span_contains(bytes, marks[i]))
			return true;
	return false;
}

static int add_attribute(struct walk *walk, const struct tmt_pickled *value)
{
	struct tmt_buffer *out = walk->torch->attributes;
	struct tmt_span text = tmt_pickled_text(value);
	TMT_TRY(tmt_pickle_spend(&walk->torch->allowance, text.len, walk->err));
	if (hides_arrays(text))
		TMT_TRY(tmt_model_skip(walk->torch->input->model, name_of(walk),
				       "it is a string of bytes with arrays saved in it",
				       walk->err));
	tmt_cbor_add_text(out, name_of(walk));
	if (text.bytes) {
		bool is_text = value->kind != TMT_PICKLED_BYTES && tmt_utf8_valid(text);
		tmt_cbor_add_head(out, is_text ? TMT_CBOR_TEXT : TMT_CBOR_BYTES, text.len);
		tmt_buffer_add_span(out, text);
	} else if (!tmt_pickled_add_number(out, value)) {
		tmt_buffer_add_byte(out, TMT_CBOR_NULL);
	}
	if (out->len > TMT_MAX_HEADER)
		return tmt_fail(walk->err, EFBIG, "its attributes are over the limit of 1 GiB");
	return tmt_buffer_check(out, walk->err);
}

/* Visits a value under its key or, if that is no text or integer, under its position. */
static int visit_under(struct walk *walk, char separator, const struct tmt_pickled *key,
		       size_t position, struct tmt_pickled *value)
{
	size_t len = walk->path.len;
	if (len > 0)
		tmt_buffer_add_byte(&walk->path, (unsigned char)separator);
	if (!key)
		tmt_buffer_printf(&walk->path, "%zu", position);
	else if (key->kind == TMT_PICKLED_TEXT || key->kind == TMT_PICKLED_BYTES)
		tmt_buffer_add_span(&walk->path, key->text);
	else if (key->kind == TMT_PICKLED_INTEGER)
		tmt_buffer_printf(&walk->path, "%" PRId64, key->integer);
	else
		tmt_buffer_printf(&walk->path, "#%zu", position);
	TMT_TRY(tmt_buffer_check(&walk->path, walk->err));
	TMT_TRY(visit(walk, value));
	walk->path.len = len;
	return 0;
}

static int visit_members(struct walk *walk, const struct tmt_pickled *container, char separator)
{
	for (size_t i = 0; i < container->items.count; i++)
		TMT_TRY(visit_under(walk, separator, NULL, i, container->items.at[i]));
	for (size_t i = 0; i < container->pairs.count; i += 2)
		TMT_TRY(visit_under(walk, separator, container->pairs.at[i], i / 2,
				    container->pairs.at[i + 1]));
	return 0;
}

static bool is_ordered_dict(const struct tmt_pickled *value)
{
	struct tmt_span class = tmt_pickled_name(value);
	return value->kind == TMT_PICKLED_OBJECT &&
	       (tmt_span_is(class, "collections.OrderedDict") ||
		tmt_span_is(class, "collections.defaultdict"));
}

static int visit_dict(struct walk *walk, const struct tmt_pickled *dict, char separator)
{
	/* Python 2 passes the pairs as an argument. A state dict's state is only its versions. */
	const struct tmt_pickled *pairs =
		is_ordered_dict(dict) ? tmt_pickled_argument(dict, 0) : NULL;
	TMT_TRY(take_steps(walk, pairs ? pairs->items.count : 0));
	for (size_t i = 0; tmt_pickled_item(pairs, i); i++) {
		const struct tmt_pickled *pair = tmt_pickled_item(pairs, i);
		if (tmt_pickled_item(pair, 1))
			TMT_TRY(visit_under(walk, separator, tmt_pickled_item(pair, 0), i,
					    tmt_pickled_item(pair, 1)));
	}
	return visit_members(walk, dict, separator);
}

static int visit_module(struct walk *walk, const struct tmt_pickled *state)
{
	for (size_t i = 0; i < state->pairs.count; i += 2) {
		struct tmt_span key = tmt_pickled_name(state->pairs.at[i]);
		struct tmt_pickled *value = state->pairs.at[i + 1];
		if (tmt_span_is(key, "_parameters") || tmt_span_is(key, "_buffers") ||
		    tmt_span_is(key, "_modules"))
			TMT_TRY(visit_dict(walk, value, '.'));
		else if (value->kind != TMT_PICKLED_NONE)
			TMT_TRY(visit_under(walk, '.', state->pairs.at[i], i / 2, value));
	}
	return 0;
}

static int visit_named(struct walk *walk, const char *name, struct tmt_pickled *value)
{
	struct tmt_pickled key = { .kind = TMT_PICKLED_TEXT, .text = tmt_span_of(name) };
	return visit_under(walk, '/', &key, 0, value);
}

/* The state of an object with __slots__ is a pair: its dict or None, and a dict of the slots. */
static struct tmt_pickled *slots_of(const struct tmt_pickled *state)
{
	struct tmt_pickled *dict = tmt_pickled_item(state, 0), *slots = tmt_pickled_item(state, 1);
	bool is_pair = tmt_pickled_is(slots, TMT_PICKLED_DICT) && state->items.count == 2 &&
		       (dict->kind == TMT_PICKLED_NONE || dict->kind == TMT_PICKLED_DICT);
	return is_pair ? slots : NULL;
}

static int visit_attributes(struct walk *walk, struct tmt_pickled *state)
{
	struct tmt_pickled *slots = slots_of(state);
	struct tmt_pickled *dict = slots ? tmt_pickled_item(state, 0) : state;
	if (!tmt_pickled_is(dict, TMT_PICKLED_NONE))
		TMT_TRY(visit(walk, dict));
	return slots ? visit(walk, slots) : 0;
}

/* The state starts with a list of this rank's shards, each with a tensor and where that belongs. */
static int visit_local_shards(struct walk *walk, const struct tmt_pickled *shards)
{
	for (size_t i = 0; tmt_pickled_item(shards, i); i++) {
		struct tmt_pickled *state = tmt_pickled_item(shards, i)->state;
		state = slots_of(state) ?: state;
		TMT_TRY(take_steps(walk, state ? 1 + state->pairs.count : 1));
		char tensor[48] = "_local_tensor", metadata[48] = "metadata";
		if (shards->items.count > 1) {
			snprintf(tensor, sizeof(tensor), "_local_tensor/%zu", i);
			snprintf(metadata, sizeof(metadata), "metadata/%zu", i);
		}
		TMT_TRY(visit_named(walk, tensor, tmt_pickled_get(state, "tensor")));
		TMT_TRY(visit_named(walk, metadata, tmt_pickled_get(state, "metadata")));
	}
	return 0;
}

static int visit_wrapper(struct walk *walk, const struct tmt_torch_wrapper *wrapper)
{
	struct tmt_torch *torch = walk->torch;
	struct tmt_model *model = torch->input->model;
	bool is_sharded = tmt_span_ends(wrapper->class, ".ShardedTensor");
	bool is_distributed = is_sharded || tmt_span_ends(wrapper->class, ".DTensor");
	if (is_distributed && torch->hooks && torch->hooks->take_distributed)
		return torch->hooks->take_distributed(torch, name_of(walk), wrapper, walk->err);
	if (is_distributed && torch->shards.count++ == 0) {
		tmt_span_show(name_of(walk), torch->shards.first);
		torch->shards.class = is_sharded ? "ShardedTensor" : "DTensor";
	}
	size_t served = tmt_model_count(model);
	TMT_TRY(is_sharded ? visit_local_shards(walk, tmt_pickled_item(wrapper->state, 0)) :
			     visit_attributes(walk, wrapper->state));
	/* A rank can have no shard of a ShardedTensor. */
	bool is_lost = tmt_model_count(model) == served && !is_sharded;
	TMT_TRY(visit_named(walk, "dtype", wrapper->dtype));
	TMT_TRY(visit_named(walk, "shape", wrapper->shape));
	tmt_error_set(walk->err, "it is a subclass of Tensor (%s); %s", TMT_SHOW(wrapper->class),
		      is_lost	     ? "no tensor in it can be read" :
		      is_distributed ? "one rank's shard of it is served" :
				       "the tensors in it are served");
	return (is_lost ? tmt_model_skip : tmt_model_skip_object)(model, name_of(walk),
								  walk->err->text, walk->err);
}

/* Calls that only wrap their first argument, a plain value or a list. */
static bool is_transparent(struct tmt_span class)
{
	return tmt_span_is(class, "torch.Size") || tmt_span_is(class, "torch.device") ||
	       tmt_span_is(class, "__builtin__.set") || tmt_span_is(class, "builtins.set") ||
	       tmt_span_starts(class, "torch.jit._pickle.");
}

static int visit_object(struct walk *walk, struct tmt_pickled *object)
{
	struct tmt_span class = tmt_pickled_name(object);
	struct tmt_torch_wrapper wrapper;
	if (tmt_torch_read_wrapper(object, &wrapper))
		return visit_wrapper(walk, &wrapper);
	if (is_ordered_dict(object))
		return visit_dict(walk, object, '/');
	if (is_transparent(class))
		return visit(walk, tmt_pickled_argument(object, 0));
	if (tmt_pickled_is(object->state, TMT_PICKLED_DICT) &&
	    (tmt_span_starts(class, "__torch__.") || tmt_pickled_get(object->state, "_modules")))
		return visit_module(walk, object->state);

	if (tmt_pickle_is_foreign_array(class)) {
		tmt_error_set(walk->err, "it is an array that %s makes", TMT_SHOW(class));
		return tmt_model_skip(walk->torch->input->model, name_of(walk), walk->err->text,
				      walk->err);
	}

	tmt_error_set(walk->err,
		      "it is a Python object (%s), which is not run; what it holds is served",
		      TMT_SHOW(class));
	TMT_TRY(tmt_model_skip_object(walk->torch->input->model, name_of(walk), walk->err->text,
				      walk->err));
	TMT_TRY(visit(walk, object->arguments));
	TMT_TRY(visit_members(walk, object, '/'));
	return visit(walk, object->state);
}

static int visit_entered(struct walk *walk, struct tmt_pickled *value)
{
	struct tmt_model *model = walk->torch->input->model;
	struct tmt_pickled *state = NULL;
	int is_tensor = tmt_torch_add_tensor(walk->torch, name_of(walk), value, &state, walk->err);
	if (is_tensor != 0)
		return is_tensor < 0 ? is_tensor : visit_attributes(walk, state);
	switch (value->kind) {
	case TMT_PICKLED_SEQUENCE:
	case TMT_PICKLED_DICT:
		return visit_members(walk, value, '/');
	case TMT_PICKLED_OBJECT:
		return visit_object(walk, value);
	case TMT_PICKLED_HUGE_INTEGER:
		return tmt_model_skip_object(model, name_of(walk),
					     "it is an integer of over 64 bits", walk->err);
	default:
		return add_attribute(walk, value);
	}
}

static int visit(struct walk *walk, struct tmt_pickled *value)
{
	/* A value that is being visited already is a cycle, and is served under its outer name. */
	if (!value || value->is_entered)
		return take_steps(walk, 1);
	TMT_TRY(take_steps(walk, 1 + value->items.count + value->pairs.count +
					 (value->state ? value->state->pairs.count : 0)));
	if (walk->depth == TMT_MAX_NESTING)
		return tmt_fail(walk->err, EFBIG,
				"its pickle is nested deeper than the limit of 256");
	value->is_entered = true;
	walk->depth++;
	int rc = visit_entered(walk, value);
	walk->depth--;
	value->is_entered = false;
	return rc;
}

int tmt_torch_walk(struct tmt_torch *torch, const struct tmt_pickle *pickle,
		   struct tmt_pickled *root, const char *prefix, struct tmt_error *err)
{
	struct walk walk = {
		.torch = torch,
		.steps_left = 500000 + 16 * (uint64_t)pickle->value_count,
		.name_bytes_left = tmt_min(64 * TMT_MIB + 1024 * (uint64_t)pickle->value_count,
					   TMT_MAX_HEADER),
		.err = err,
	};
	torch->allowance = tmt_pickle_allowance(torch->input->size);
	tmt_buffer_add_string(&walk.path, prefix);
	int rc = visit(&walk, root);
	tmt_buffer_free(&walk.path);
	return rc;
}

int tmt_torch_finish(const struct tmt_torch *torch, struct tmt_error *err)
{
	TMT_BUFFER(others);
	if (torch->shards.count > 1)
		tmt_buffer_printf(&others, "; likewise %zu more", torch->shards.count - 1);
	if (torch->shards.count > 0)
		tmt_log(TMT_WARNING,
			"%s: '%s' is a %s, and its _local_tensor is only one rank's shard of it%s",
			torch->input->source->name, torch->shards.first, torch->shards.class,
			tmt_buffer_string(&others));

	TMT_BUFFER(map);
	tmt_buffer_add_byte(&map, TMT_CBOR_MAP << 5 | TMT_CBOR_INDEFINITE);
	tmt_buffer_add_span(&map, tmt_buffer_span(torch->attributes));
	tmt_buffer_add_byte(&map, TMT_CBOR_BREAK);
	map.failed |= torch->attributes->failed;
	return tmt_model_keep(torch->input->model, &map, &torch->input->model->attributes, err);
}
