/* Opens a chunk of a distributed checkpoint, which is a whole torch.save archive, perhaps in zstd,
 * or one tensor of a safetensors file. Only its first bytes tell which. */
#include "base/interrupt.h"
#include "format/torch/dcp.h"
#include "format/torch/dense.h"
#include "stream/as_source.h"

struct tmt_dcp_entry {
	struct tmt_span name;
	const struct tmt_dtype *dtype;
	uint64_t offset, size; /* in the .distcp file */
};

static int open_as_source(struct tmt_runtime *runtime, const struct tmt_dcp_range *range,
			  struct tmt_source *file, uint64_t length, struct tmt_source **out,
			  struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *stored = NULL;
	TMT_AUTOSTREAM struct tmt_stream *decoded = NULL;
	if (!tmt_within(range->offset, length, file->size))
		return tmt_negative(tmt_format_cut_short(file->size, range->offset + length, err));
	TMT_TRY(tmt_range_open(runtime, file, range->offset, length, &stored, err));
	if (range->is_compressed)
		TMT_TRY(tmt_unseekable_open_unsized(
			(struct tmt_decoder){ .stored = stored, .codec = &tmt_codec_zstd },
			&decoded, err));
	TMT_TRY(tmt_stream_as_source(decoded ?: stored, file, file->name, NULL, out, err));
	/* The same bytes keep one id, so that the verdicts on their checksums are remembered. */
	uint64_t id = 0;
	if (!atomic_compare_exchange_strong(&((struct tmt_dcp_range *)range)->source_id, &id,
					    (*out)->id))
		(*out)->id = id;
	return 0;
}

int tmt_dcp_open_range(struct tmt_runtime *runtime, const struct tmt_dcp_range *range,
		       struct tmt_source **out, struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *file = NULL;
	TMT_TRY(tmt_fileset_open(range->file->files, range->file->name, &file, err));
	return open_as_source(runtime, range, file, range->length, out, err);
}

static int take_tensor(struct tmt_torch *torch, struct tmt_pickled *root, struct tmt_error *err)
{
	return tmt_torch_read_piece(torch, root, torch->hooks->context, err);
}

static int open_archive(struct tmt_runtime *runtime, const struct tmt_box *box, size_t rank,
			struct tmt_source *file, struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_dcp_range *range = box->item;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOMODEL struct tmt_model *scratch = tmt_model_new();
	if (!scratch)
		return tmt_fail_memory(err);
	struct dense dense;
	TMT_TRY(open_as_source(runtime, range, file, range->length, &source, err));
	TMT_TRY(tmt_torch_read_archive(
		&(struct tmt_format_input){ runtime, source, source->size, scratch },
		&(struct tmt_torch_hooks){ .take_root = take_tensor, .context = &dense }, err));
	if (dense.part.dtype != range->dtype || dense.array.rank != rank ||
	    memcmp(dense.array.shape, box->shape, rank * sizeof(uint64_t)) != 0)
		return tmt_malformed(err, "its type or shape is not the one in the metadata");
	/* Read from the file itself, it can be spliced. */
	struct tmt_member member;
	if (!range->is_compressed) {
		dense.part.source = file;
		dense.part.offset += range->offset;
	}
	if (!range->is_compressed && dense.part.member) {
		member = *dense.part.member;
		member.offset += range->offset;
		dense.part.member = &member;
	}
	return tmt_part_open(runtime, &dense.part, out, err);
}

static int compare_entries(const void *left, const void *right)
{
	return tmt_span_compare(((const struct tmt_dcp_entry *)left)->name,
				((const struct tmt_dcp_entry *)right)->name);
}

/* The header has all of the file's tensors, so it is read only once. */
static int read_header(struct tmt_runtime *runtime, const struct tmt_dcp_range *range,
		       struct tmt_source *source, struct tmt_error *err)
{
	struct tmt_dcp_file *file = range->file;
	TMT_AUTOSOURCE struct tmt_source *rest = NULL;
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	TMT_TRY(open_as_source(runtime, range, source, source->size - range->offset, &rest, err));
	TMT_TRY(tmt_format_read(&tmt_format_safetensors, runtime, rest, rest->size, &model, err));
	size_t count = 0;
	struct tmt_dcp_entry *entries =
		tmt_arena_alloc(&file->files->arena, tmt_model_count(model) + 1, sizeof(*entries));
	if (!entries)
		return tmt_fail_memory(err);
	TMT_FOR_TENSORS(tensor, model) {
		const struct tmt_part *part = tensor->parts;
		entries[count] =
			(struct tmt_dcp_entry){ tmt_arena_copy(&file->files->arena, tensor->key),
						part->dtype, range->offset + part->offset,
						part->size };
		if (!entries[count++].name.bytes)
			return tmt_fail_memory(err);
	}
	qsort(entries, count, sizeof(*entries), compare_entries);
	file->header_offset = range->offset;
	file->entries = entries;
	file->entry_count = count;
	return 0;
}

static int open_entry(struct tmt_runtime *runtime, const struct tmt_dcp_range *range,
		      struct tmt_source *source, struct tmt_stream **out, struct tmt_error *err)
{
	struct tmt_dcp_file *file = range->file;
	TMT_TRY_LOCKED(file->arena_lock, err);
	if (!file->entries)
		TMT_TRY(read_header(runtime, range, source, err));
	assert(file->entries);
	const struct tmt_dcp_entry *entry =
		bsearch(&(struct tmt_dcp_entry){ .name = range->name }, file->entries,
			file->entry_count, sizeof(*entry), compare_entries);
	if (file->header_offset != range->offset || !entry || entry->dtype != range->dtype)
		return tmt_malformed(err, "its safetensors header lacks the tensor");
	if (range->shares_file)
		return tmt_malformed(err, "it has several chunks of the tensor under one name");
	return tmt_range_open(runtime, source, entry->offset, entry->size, out, err);
}

int tmt_dcp_open_chunk(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
		       struct tmt_chunk_place place, struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_dcp_range *range = place.box->item;
	TMT_AUTOSOURCE struct tmt_source *file = NULL;
	TMT_TRY(tmt_fileset_open(range->file->files, range->file->name, &file, err));
	char bytes[16];
	struct tmt_span head = { bytes, sizeof(bytes) };
	int rc = tmt_within(range->offset, head.len, file->size) ?
			 tmt_source_read(file, bytes, head.len, range->offset, err) :
			 tmt_format_cut_short(file->size, range->offset + head.len, err);
	if (rc == 0)
		rc = tmt_source_check(file, err);
	if (rc == 0)
		rc = !range->is_compressed && tmt_format_safetensors.probe(head, file->size) ?
			     open_entry(runtime, range, file, out, err) :
			     open_archive(runtime, place.box, chunks->rank, file, out, err);
	if (rc == -ENOTSUP || rc == -ENOEXEC || rc == -EFBIG)
		rc = -EBADMSG;
	return rc < 0 ? tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_span_of(range->file->name))) : 0;
}
