/* model.h: the table and the macros that describe model.bin to C and C++.
 *
 * Text from a container gets into it in two ways only: as a string literal, in which all that could
 * end the literal is escaped, and as an identifier of capitals, digits and underscores. */
#include "base/digest.h"
#include "format/flat/flat.h"
#include "stream/layout/concat.h"

enum {
	MAX_IDENTIFIER = 200,
	MAX_STANDARD_LITERAL = 4095, /* of C99; -pedantic warns of a longer one */
};

static const char opening[] =
	"/* Where each tensor lies in model.bin. Made by tensormount; see tensormount-views(7). */\n"
	"#ifndef TENSORMOUNT_MODEL_H\n"
	"#define TENSORMOUNT_MODEL_H\n\n"
	"#include <stddef.h>\n"
	"#include <stdint.h>\n"
	"#include <string.h>\n\n";

static const char table_opening[] =
	"\nstruct model_tensor {\n"
	"\tconst char *name;\n"
	"\tsize_t name_length; /* a name may hold NUL */\n"
	"\tconst char *part;   /* \"data\", unless the tensor has several */\n"
	"\tconst char *dtype;\n"
	"\tconst char *layout;\n"
	"\tsize_t rank;\n"
	"\tuint64_t shape[MODEL_MAX_RANK];\n"
	"\tuint64_t offset, size; /* in bytes */\n"
	"};\n\n"
	"/* In the order of model.bin, and then an entry whose name is NULL. */\n"
	"static const struct model_tensor model_tensors[MODEL_COUNT + 1] = {\n";

static const char closing[] =
	"\t{ NULL, 0, NULL, NULL, NULL, 0, { 0 }, 0, 0 },\n"
	"};\n\n"
	"/* The first entry of the tensor of this name, or NULL. */\n"
	"static inline const struct model_tensor *model_find(const char *name)\n"
	"{\n"
	"\tconst size_t length = strlen(name);\n"
	"\tconst struct model_tensor *tensor;\n"
	"\tfor (tensor = model_tensors; tensor->name; tensor++)\n"
	"\t\tif (tensor->name_length == length && memcmp(tensor->name, name, length) == 0)\n"
	"\t\t\treturn tensor;\n"
	"\treturn NULL;\n"
	"}\n\n"
	"#endif\n";

static void add_literal(struct tmt_buffer *out, struct tmt_span text)
{
	tmt_buffer_add_string(out, text.len > MAX_STANDARD_LITERAL ? "__extension__ \"" : "\"");
	TMT_FOR_EACH(byte, (const unsigned char *)text.bytes, text.len) {
		/* '?' starts a trigraph. Without '*', no comment around the literal can end in it.
		 * An octal escape ends after three digits, whatever follows. */
		if (*byte < ' ' || *byte > '~' || strchr("\"\\?*", *byte))
			tmt_buffer_printf(out, "\\%03o", *byte);
		else
			tmt_buffer_add_byte(out, *byte);
	}
	tmt_buffer_add_byte(out, '"');
}

/* Signed where it can be, so that it compares with any type of counter without a warning. */
static void add_number(struct tmt_buffer *out, uint64_t number)
{
	tmt_buffer_add_u64(out, number);
	tmt_buffer_add_string(out, number > INT64_MAX ? "u" : "");
}

/* C has no empty initializer, so that of a scalar is { 0 }. */
static void add_shape(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	for (size_t i = 0; i < tensor->rank; i++) {
		tmt_buffer_add_string(out, i ? ", " : "{ ");
		add_number(out, tensor->shape[i]);
	}
	tmt_buffer_add_string(out, tensor->rank ? " }" : "{ 0 }");
}

/* NULL unless the part is an array of a type that C has. */
static const char *c_type_of(const struct tmt_flat_entry *entry)
{
	static const char *const types[][2] = {
		{ "f32", "float" },    { "f64", "double" },   { "bool", "uint8_t" },
		{ "i8", "int8_t" },    { "i16", "int16_t" },  { "i32", "int32_t" },
		{ "i64", "int64_t" },  { "u8", "uint8_t" },   { "u16", "uint16_t" },
		{ "u32", "uint32_t" }, { "u64", "uint64_t" },
	};
	if (entry->part->foreign_type.bytes || (tmt_tensor_is_file(entry->tensor) &&
						!tmt_span_equal(entry->tensor->layout, TMT_DENSE)))
		return NULL;
	for (size_t i = 0; i < TMT_COUNT(types); i++)
		if (tmt_dtype_is(entry->part->dtype, types[i][0]))
			return types[i][1];
	return NULL;
}

/* What the macros of one entry start with. */
struct identifier {
	struct tmt_span stem;
	uint32_t hash; /* of the names that the stem was made from */
	size_t index;  /* of the entry */
	size_t twins;  /* how many earlier entries have this stem and hash */
	bool needs_hash;
};

/* Adds each run of ASCII letters and digits, in capitals and behind one underscore. Two underscores
 * in a row would make a name that C++ reserves. */
static void add_words(struct tmt_buffer *stem, struct tmt_span text)
{
	bool is_in_word = false;
	for (size_t i = 0; i < text.len && stem->len < MAX_IDENTIFIER; i++) {
		char byte = text.bytes[i];
		if (byte >= 'a' && byte <= 'z')
			byte += 'A' - 'a';
		bool is_kept = (byte >= 'A' && byte <= 'Z') || (byte >= '0' && byte <= '9');
		if (is_kept && !is_in_word)
			tmt_buffer_add_byte(stem, '_');
		if (is_kept)
			tmt_buffer_add_byte(stem, (unsigned char)byte);
		is_in_word = is_kept;
	}
}

static int compare_stems(const void *left, const void *right)
{
	const struct identifier *a = left, *b = right;
	return tmt_span_compare(a->stem, b->stem)  ?:
		       tmt_order(a->hash, b->hash) ?:
						     tmt_order(a->index, b->index);
}

static int compare_indices(const void *left, const void *right)
{
	const struct identifier *a = left, *b = right;
	return tmt_order(a->index, b->index);
}

/* Of entries whose stems clash, none keeps the plain one: a program that was written for one of
 * them then fails to compile, rather than read another. */
static void tell_apart(struct tmt_buffer *identifiers)
{
	tmt_buffer_sort(identifiers, sizeof(struct identifier), compare_stems);
	struct identifier *sorted = TMT_ITEMS(identifiers, struct identifier);
	for (size_t i = 1; i < TMT_ITEM_COUNT(identifiers, struct identifier); i++) {
		if (!tmt_span_equal(sorted[i - 1].stem, sorted[i].stem))
			continue;
		sorted[i - 1].needs_hash = sorted[i].needs_hash = true;
		if (sorted[i - 1].hash == sorted[i].hash)
			sorted[i].twins = sorted[i - 1].twins + 1;
	}
	tmt_buffer_sort(identifiers, sizeof(struct identifier), compare_indices);
}

static int choose_identifiers(const struct tmt_buffer *entries, struct tmt_arena *arena,
			      struct tmt_buffer *identifiers, struct tmt_error *err)
{
	TMT_BUFFER(stem);
	size_t index = 0;
	TMT_FOR_ITEMS(struct tmt_flat_entry, entry, entries) {
		struct tmt_span name = entry->tensor->name, part = entry->part->name;
		uint64_t hash = tmt_hash(name.bytes, name.len, 0);
		stem.len = 0;
		add_words(&stem, name);
		if (!tmt_tensor_is_file(entry->tensor)) {
			add_words(&stem, part);
			hash = tmt_hash(part.bytes, part.len, hash);
		}
		struct identifier identifier = { tmt_arena_copy(arena, tmt_buffer_span(&stem)),
						 (uint32_t)hash, index++,
						 .needs_hash = stem.len == 0 };
		if (stem.failed || !identifier.stem.bytes)
			return tmt_fail_memory(err);
		tmt_buffer_add(identifiers, &identifier, sizeof(identifier));
	}
	tell_apart(identifiers);
	return tmt_buffer_check(identifiers, err);
}

/* Starts a line. No two macros are the same, since a field has no underscore in it, and no stem has
 * the small letters that mark a hash or a count. */
static struct tmt_buffer *define(struct tmt_buffer *out, const struct identifier *identifier,
				 const char *field)
{
	tmt_buffer_add_string(out, "\n#define TENSOR");
	tmt_buffer_add_span(out, identifier->stem);
	if (identifier->needs_hash)
		tmt_buffer_printf(out, "_x%08" PRIx32, identifier->hash);
	if (identifier->twins > 0)
		tmt_buffer_printf(out, "_n%zu", identifier->twins + 1);
	tmt_buffer_add_string(out, field);
	return out;
}

static void add_macros(struct tmt_buffer *out, const struct tmt_flat_entry *entry,
		       const struct identifier *identifier)
{
	const struct tmt_tensor *tensor = entry->tensor;
	const char *c_type = c_type_of(entry);
	add_literal(define(out, identifier, "_NAME "), tensor->name);
	add_number(define(out, identifier, "_INDEX "), identifier->index);
	add_literal(define(out, identifier, "_DTYPE "), tmt_part_type_name(entry->part));
	if (c_type)
		tmt_buffer_add_string(define(out, identifier, "_TYPE "), c_type);
	add_literal(define(out, identifier, "_LAYOUT "), tensor->layout);
	add_number(define(out, identifier, "_RANK "), tensor->rank);
	add_shape(define(out, identifier, "_SHAPE "), tensor);
	for (size_t i = 0; i < tensor->rank; i++) {
		tmt_buffer_printf(define(out, identifier, "_DIM"), "%zu ", i);
		add_number(out, tensor->shape[i]);
	}
	add_number(define(out, identifier, "_OFFSET "), entry->offset);
	add_number(define(out, identifier, "_SIZE "), entry->part->size);
	tmt_buffer_add_byte(out, '\n');
}

static void add_row(struct tmt_buffer *out, const struct tmt_flat_entry *entry)
{
	const struct tmt_tensor *tensor = entry->tensor;
	const struct tmt_span texts[] = { entry->part->name, tmt_part_type_name(entry->part),
					  tensor->layout };
	tmt_buffer_add_string(out, "\t{ ");
	add_literal(out, tensor->name);
	tmt_buffer_printf(out, ", %zu, ", tensor->name.len);
	TMT_FOR_ARRAY(text, texts) {
		add_literal(out, *text);
		tmt_buffer_add_string(out, ", ");
	}
	tmt_buffer_printf(out, "%zu, ", tensor->rank);
	add_shape(out, tensor);
	tmt_buffer_printf(out, ", %" PRIu64 ", %" PRIu64 " },\n", entry->offset, entry->part->size);
}

/* A small file can repeat a long name for each of many parts. */
static int check_length(const struct tmt_buffer *entries, struct tmt_error *err)
{
	enum { MOST_FOR_A_BYTE = 8, LEAST_FOR_A_LINE = 20, LINES = 10 };
	uint64_t length = 0;
	TMT_FOR_ITEMS(struct tmt_flat_entry, entry, entries) {
		const struct tmt_tensor *tensor = entry->tensor;
		length += MOST_FOR_A_BYTE * (tensor->name.len + tensor->layout.len) +
			  (LINES + tensor->rank) *
				  (LEAST_FOR_A_LINE + tmt_min(tensor->name.len, MAX_IDENTIFIER));
		if (length > TMT_MAX_HEADER)
			return tmt_fail(err, ENOTSUP,
					"the header would be too large; -o only=GLOB selects less");
	}
	return 0;
}

int tmt_flat_open_header(struct tmt_runtime *runtime, const struct tmt_model *model,
			 struct tmt_stream **out, struct tmt_error *err)
{
	TMT_ARENA(arena);
	TMT_BUFFER(entries);
	TMT_BUFFER(identifiers);
	TMT_CONCAT(file);
	uint64_t size, max_rank = 1;
	TMT_TRY(tmt_flat_lay_out(model, &entries, &size, err));
	TMT_TRY(check_length(&entries, err));
	TMT_TRY(choose_identifiers(&entries, &arena, &identifiers, err));
	TMT_FOR_TENSORS(tensor, model)
		max_rank = tmt_max(max_rank, tensor->rank);

	struct tmt_buffer *text = &file.header;
	tmt_buffer_printf(text,
			  "%s#define MODEL_SIZE %" PRIu64 " /* of model.bin, in bytes */\n"
			  "#define MODEL_ALIGNMENT %d\n"
			  "#define MODEL_COUNT %zu\n"
			  "#define MODEL_MAX_RANK %" PRIu64 "\n",
			  opening, size, TMT_FLAT_ALIGNMENT,
			  TMT_ITEM_COUNT(&entries, struct tmt_flat_entry), max_rank);
	TMT_FOR_ITEMS(struct identifier, identifier, &identifiers)
		add_macros(text, TMT_ITEMS(&entries, struct tmt_flat_entry) + identifier->index,
			   identifier);
	tmt_buffer_add_string(text, table_opening);
	TMT_FOR_ITEMS(struct tmt_flat_entry, entry, &entries)
		add_row(text, entry);
	tmt_buffer_add_string(text, closing);
	return tmt_concat_open(runtime, &file, out, err);
}
