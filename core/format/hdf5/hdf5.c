#include "format/hdf5/hdf5.h"

#include "format/format_hint.h"
#include "format/reader.h"
#include "model/array.h"
#include "source/file.h"
#include "stream/blocks.h"

/* What the helper calls the ways in which a dataset is stored, other than a plain range. */
static const struct tmt_encoding encodings[] = {
	{ .name = "hdf5" }, { .name = "deflate" }, { .name = "lzf" },	{ .name = "szip" },
	{ .name = "zstd" }, { .name = "lz4" },	   { .name = "blosc" },
};

struct dataset {
	struct tmt_expression expression; /* whose data is this dataset */
	const struct tmt_hdf5_file *file;
	struct tmt_span path;
};

struct dataset_stream {
	struct tmt_blocks blocks;
	struct tmt_hdf5_file file;
	struct tmt_span path;
	char path_bytes[];
};

static int dataset_fill(struct tmt_blocks *blocks, struct tmt_block *block, struct tmt_error *err)
{
	struct dataset_stream *self = (struct dataset_stream *)blocks;
	TMT_BUFFER(bytes);
	/* Checked before as well as after, so that libhdf5 never reads a file that has changed. */
	TMT_TRY(tmt_source_check(self->file.source, err));
	int rc = tmt_hdf5_ask(&self->file, self->path, block->key.index * TMT_HDF5_BLOCK,
			      block->size, &bytes, err);
	TMT_TRY(tmt_source_check(self->file.source, err));
	TMT_TRY(rc);
	if (bytes.len != block->size)
		return tmt_malformed(err, "libhdf5 gave the wrong number of bytes");
	memcpy(block->bytes, bytes.bytes, bytes.len);
	self->blocks.stream.runtime->counters.bytes_decoded += bytes.len;
	return 0;
}

static void dataset_release(struct tmt_blocks *blocks)
{
	tmt_source_unref(((struct dataset_stream *)blocks)->file.source);
}

static int dataset_open(struct tmt_runtime *runtime, const struct tmt_part *part,
			struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_blocks_ops ops = { .fill = dataset_fill,
						   .release = dataset_release,
						   .one_at_a_time = true };
	const struct dataset *dataset = part->expression->data;
	struct dataset_stream *self = calloc(1, sizeof(*self) + dataset->path.len);
	if (!self)
		return tmt_fail_memory(err);
	tmt_blocks_init(&self->blocks, &ops, runtime, part->size, TMT_HDF5_BLOCK,
			tmt_round_up(part->size, TMT_HDF5_BLOCK) / TMT_HDF5_BLOCK);
	self->file = *dataset->file;
	tmt_source_ref(self->file.source);
	self->path =
		(struct tmt_span){ memcpy(self->path_bytes, dataset->path.bytes, dataset->path.len),
				   dataset->path.len };
	*out = &self->blocks.stream;
	return 0;
}

enum {
	NAME,
	WHY,
	ATTRIBUTES,
	DTYPE,
	SHAPE,
	STORED_SIZE,
	ENCODING,
	OFFSET,
	BIG_ENDIAN_FLAG,
	IS_OBJECT,
	FIELDS
};

static int place(struct tmt_model *model, const struct tmt_hdf5_file *file,
		 const struct tmt_span *fields, struct tmt_tensor *tensor, struct tmt_error *err)
{
	struct tmt_part *part = tensor->parts;
	struct tmt_array array = { .rank = tensor->rank,
				   .is_big_endian = fields[BIG_ENDIAN_FLAG].bytes };
	struct tmt_span dtype;
	uint64_t count;
	*part = tmt_part_of_range(file->source, file->offset, file->size);
	part->name = TMT_DATA;
	if (!tmt_cbor_text(fields[DTYPE], &dtype) || !(array.dtype = tmt_dtype_named(dtype)) ||
	    array.dtype->bits % 8)
		return tmt_malformed(err, "its type is unknown");
	if (tmt_cbor_uint(fields[OFFSET], &array.start)) {
		memcpy(array.shape, tensor->shape, tensor->rank * sizeof(*array.shape));
		tmt_array_pack(&array, false);
		return tmt_array_to_part(model, &array, part, err);
	}

	struct dataset *dataset = tmt_arena_alloc(&model->arena, 1, sizeof(*dataset));
	if (!dataset)
		return tmt_fail_memory(err);
	*dataset = (struct dataset){ .expression = { .open = dataset_open, .data = dataset },
				     .file = file,
				     .path = tensor->key };
	part->expression = &dataset->expression;
	part->dtype = array.dtype;
	part->encoding = &encodings[0];
	for (size_t i = 0; i < TMT_COUNT(encodings); i++)
		if (tmt_cbor_text_is(fields[ENCODING], encodings[i].name))
			part->encoding = &encodings[i];
	tmt_cbor_uint(fields[STORED_SIZE], &part->stored_size);
	bool fits =
		tmt_tensor_count(tensor, &count) && tmt_dtype_size(array.dtype, count, &part->size);
	return fits ? 0 : tmt_malformed(err, "its size overflows 64 bits");
}

static int add_entry(struct tmt_model *model, const struct tmt_hdf5_file *file,
		     struct tmt_span entry, struct tmt_error *err)
{
	static const char *const keys[] = { "name",	     "why",	    "attributes", "dtype",
					    "shape",	     "stored_size", "encoding",	  "offset",
					    "is_big_endian", "is_object",   NULL };
	struct tmt_span fields[FIELDS], why;
	tmt_cbor_fields(entry, keys, fields);
	if (tmt_cbor_kind(fields[NAME]) != TMT_CBOR_BYTES)
		return tmt_malformed(err, "libhdf5 gave an entry without a name");
	struct tmt_tensor tensor = {
		.key = tmt_span_after(fields[NAME], tmt_cbor_head(fields[NAME].bytes).len),
		.layout = TMT_DENSE,
		.attributes = tmt_cbor_kind(fields[ATTRIBUTES]) == TMT_CBOR_MAP ?
				      fields[ATTRIBUTES] :
				      TMT_NO_SPAN,
	};
	if (tmt_cbor_text(fields[WHY], &why))
		return (fields[IS_OBJECT].bytes ? tmt_model_skip_object : tmt_model_skip)(
			model, tensor.key, TMT_SHOW(why), err);
	if (tensor.key.len == 0) {
		model->attributes = tensor.attributes;
		return 0;
	}
	TMT_TRY(tmt_model_make_parts(model, &tensor, 1, err));
	int rc = tmt_model_make_shape(model, &tensor, fields[SHAPE], err);
	if (rc == 0)
		rc = place(model, file, fields, &tensor, err);
	return rc < 0 ? tmt_format_skip(model, tensor.key, rc, err) :
			tmt_model_add(model, &tensor, err);
}

/* libhdf5 maps the file, so one that is compressed or remote is first copied out. */
static int locate(const struct tmt_format_input *input, const struct tmt_part *whole,
		  struct tmt_hdf5_file *file, struct tmt_error *err)
{
	static _Atomic uint64_t last_id;
	*file = (struct tmt_hdf5_file){ ++last_id, whole->source, whole->offset, whole->size,
					input->runtime->ignores_checksums };
	if (whole->encoding == &tmt_encoding_raw && tmt_file_is_local(whole->source))
		return 0;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_AUTOSOURCE struct tmt_source *copy = NULL;
	TMT_TRY(tmt_part_open(input->runtime, whole, &stream, err));
	TMT_TRY(tmt_hdf5_copy(stream, input->source->name, &copy, &file->offset, err));
	file->source = copy;
	return tmt_model_hold(input->model, copy, err);
}

int tmt_hdf5_read_part(const struct tmt_format_input *input, const struct tmt_part *whole,
		       struct tmt_error *err)
{
	struct tmt_model *model = input->model;
	struct tmt_hdf5_file *file = tmt_arena_alloc(&model->arena, 1, sizeof(*file));
	TMT_BUFFER(reply);
	if (!file)
		return tmt_fail_memory(err);
	TMT_TRY(locate(input, whole, file, err));
	TMT_TRY(tmt_hdf5_ask(file, TMT_NO_SPAN, 0, 0, &reply, err));
	struct tmt_span listing;
	TMT_TRY(tmt_model_keep(model, &reply, &listing, err));
	TMT_TRY(tmt_cbor_check(listing, (struct tmt_cbor_rules){ .max_depth = 8 }, err));
	TMT_FOR_CBOR_ITEMS(entry, listing)
		TMT_TRY(add_entry(model, file, entry, err));
	return 0;
}

/* HDF5 may start at any power of two from 512 on, behind a block of its writer's own bytes. */
static bool follows_user_block(struct tmt_source *source, struct tmt_span head)
{
	/* A member of a tar archive can lie at such an offset too, and is not all that it holds. */
	if (tmt_format_hint_is_tar(head))
		return false;
	struct tmt_error ignored;
	char magic[sizeof(TMT_HDF5_MAGIC) - 1];
	for (uint64_t at = 512; tmt_within(at, sizeof(magic), source->size); at *= 2)
		if (tmt_source_read(source, magic, sizeof(magic), at, &ignored) == 0 &&
		    memcmp(magic, TMT_HDF5_MAGIC, sizeof(magic)) == 0)
			return true;
	return false;
}

static int hdf5_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	struct tmt_part whole = tmt_part_of_range(input->source, 0, input->size);
	return tmt_hdf5_read_part(input, &whole, err);
}

const struct tmt_format tmt_format_hdf5 = {
	.name = "hdf5",
	.file_names = { "*.h5", "*.hdf5", "*.hdf" },
	.global_attributes = (const char *const[]){ "keras_version", "backend", NULL },
	.magics = { TMT_HDF5_MAGIC },
	.search = follows_user_block,
	.read = hdf5_read,
};
