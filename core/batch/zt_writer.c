#include "batch/zt_writer.h"

#include "base/disk.h"
#include "base/log.h"
#include "edit/blob_writer.h"
#include "model/verify.h"
#include "store/blob_list.h"

#define COMPARE_STEP (128 * TMT_KIB)

/* A blob that later parts with the same bytes can share. */
struct blob {
	struct tmt_link link;
	uint64_t offset, length;
};

struct writer {
	struct tmt_runtime *runtime;
	const struct tmt_options *options;
	const struct tmt_zt_version *version;
	uint64_t alignment;
	struct tmt_output *output;
	struct tmt_manifest *manifest;
	struct tmt_table blobs; /* by the hash of their digests */
	struct tmt_arena arena; /* holds the blobs */

	/* Of the part that is being written. */
	struct tmt_digest *digest;
	struct tmt_blob_writer *blob_writer;
};

static void writer_free(struct writer *writer)
{
	tmt_blob_writer_free(writer->blob_writer);
	tmt_manifest_free(writer->manifest);
	tmt_table_free(&writer->blobs);
	tmt_arena_free(&writer->arena);
	free(writer->digest);
}

static int append(void *output, struct tmt_span stored, struct tmt_error *err)
{
	return tmt_output_write(output, stored, err);
}

static int take_bytes(void *context, const void *bytes, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	struct writer *writer = context;
	writer->output->progress->done += len;
	return tmt_blob_writer_write(writer->blob_writer, (struct tmt_span){ bytes, len }, err);
}

static int write_blob(struct writer *writer, const struct tmt_part *from, struct tmt_part *to,
		      struct tmt_error *err)
{
	struct tmt_blob_setup setup = {
		.runtime = writer->runtime,
		.version = writer->version,
		.digest = writer->digest,
		.compress = writer->options->compress,
		.level = writer->options->compress_level,
		.planes = writer->options->planes,
		/* Plain bytes are often wider numbers or blocks, so their width is guessed. */
		.element_size =
			from->dtype == tmt_u8 ? 0 : tmt_dtype_storage(from->dtype)->bits / 8,
		.append = append,
		.context = writer->output,
	};
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_TRY(tmt_part_open(writer->runtime, from, &stream, err));
	tmt_digest_reset(writer->digest);
	TMT_TRY(tmt_blob_writer_new(setup, &writer->blob_writer, err));
	TMT_TRY(tmt_stream_scan(stream, stream->size, take_bytes, writer, err));
	TMT_TRY(tmt_blob_writer_finish(writer->blob_writer, err));
	to->encoding = tmt_blob_writer_encoding(writer->blob_writer);
	to->stored_size = writer->output->position - to->offset;
	tmt_blob_writer_free(TMT_TAKE(writer->blob_writer));
	return 0;
}

static int compare_bytes(const struct writer *writer, const struct blob *blob, uint64_t offset,
			 bool *are_equal, struct tmt_error *err)
{
	size_t step = tmt_min(blob->length, COMPARE_STEP);
	TMT_AUTOFREE char *earlier = malloc(2 * step + 1);
	if (!earlier)
		return tmt_fail_memory(err);
	*are_equal = true;
	for (uint64_t done = 0; *are_equal && done < blob->length; done += step) {
		size_t len = tmt_min(step, blob->length - done);
		TMT_TRY(tmt_disk_read(writer->output->fd, earlier, len, blob->offset + done, err));
		TMT_TRY(tmt_disk_read(writer->output->fd, earlier + step, len, offset + done, err));
		*are_equal = memcmp(earlier, earlier + step, len) == 0;
	}
	return 0;
}

/* If the part that was just written has the bytes of an earlier blob, points it to that blob and
 * cuts the output back to `previous_end`. */
static int share_blob(struct writer *writer, struct tmt_part *part, uint64_t previous_end,
		      struct tmt_error *err)
{
	uint64_t hash = tmt_hash(part->digest.bytes, part->digest.len, part->stored_size);
	for (struct tmt_link *link = NULL; (link = tmt_table_next(&writer->blobs, hash, link));) {
		const struct blob *blob = (struct blob *)link;
		bool are_equal = false;
		if (blob->length == part->stored_size)
			TMT_TRY(compare_bytes(writer, blob, part->offset, &are_equal, err));
		if (are_equal) {
			part->offset = blob->offset;
			return tmt_output_rewind(writer->output, previous_end, err);
		}
	}
	struct blob *blob = tmt_arena_alloc(&writer->arena, 1, sizeof(*blob));
	if (!blob)
		return tmt_fail_memory(err);
	*blob = (struct blob){ .offset = part->offset, .length = part->stored_size };
	tmt_table_add(&writer->blobs, &blob->link, hash);
	return 0;
}

static int write_part(struct writer *writer, const struct tmt_part *from, struct tmt_part *to,
		      char digest[static TMT_DIGEST_TEXT_MAX], struct tmt_error *err)
{
	uint64_t previous_end = writer->output->position;
	*to = (struct tmt_part){
		.name = from->name,
		.dtype = from->dtype,
		.foreign_type = from->foreign_type,
		.size = from->size,
		.offset = tmt_round_up(previous_end, writer->alignment),
	};
	writer->output->position = to->offset;
	TMT_TRY(write_blob(writer, from, to, err));
	/* Reading the part has checked any digest that we know. */
	if (from->digest.bytes && tmt_digest_kind_of(from->digest) == TMT_DIGEST_UNKNOWN)
		tmt_log(TMT_WARNING,
			"%s: the digest '%s' is of an unknown kind, and is not checked",
			from->source->name, TMT_SHOW(from->digest));
	tmt_digest_text(writer->digest, digest);
	to->digest = tmt_span_of(digest);
	/* Upstream 1.2 replaces a tensor in place, which would change all that share its bytes. */
	return writer->version == &tmt_zt2 ? share_blob(writer, to, previous_end, err) : 0;
}

static int write_tensor(struct writer *writer, const struct tmt_tensor *from, struct tmt_error *err)
{
	TMT_AUTOFREE struct tmt_part *parts = calloc(from->part_count, sizeof(*parts));
	TMT_AUTOFREE char *digests = calloc(from->part_count, TMT_DIGEST_TEXT_MAX);
	if (!parts || !digests)
		return tmt_fail_memory(err);
	if (writer->options->verify)
		TMT_TRY(tmt_verify_tensor(writer->runtime, from, err));
	for (size_t i = 0; i < from->part_count; i++)
		TMT_TRY(write_part(writer, &from->parts[i], &parts[i],
				   digests + i * TMT_DIGEST_TEXT_MAX, err));
	struct tmt_tensor written = *from;
	written.parts = parts;
	return tmt_manifest_add(writer->manifest, &written, err);
}

int tmt_zt_write(struct tmt_runtime *runtime, const struct tmt_model *model,
		 const struct tmt_options *options, uint64_t alignment, struct tmt_new_file *file,
		 struct tmt_output *output, struct tmt_error *err)
{
	const struct tmt_zt_version *version = options->new_version;
	const struct tmt_zt_file empty = { .version = version,
					   .manifest = version->empty_manifest };
	bool is_canonical = version == &tmt_zt2 && !options->compress;
	TMT_CLEANUP(writer_free)
	struct writer writer = {
		.runtime = runtime,
		.options = options,
		.version = version,
		.alignment = alignment		  ?:
				     is_canonical ? TMT_CANONICAL_ALIGNMENT :
						    version->alignment,
		.output = output,
		.digest = tmt_digest_new(version->digest),
	};
	if (!writer.digest || !tmt_table_init(&writer.blobs))
		return tmt_fail_memory(err);
	TMT_TRY(tmt_manifest_new(&empty, &writer.manifest, err));
	TMT_TRY(tmt_manifest_set_attributes(writer.manifest, model->attributes, err));
	output->position = TMT_ZT_MAGIC_SIZE;
	TMT_FOR_TENSORS(tensor, model)
		output->progress->total += tmt_tensor_size(tensor);
	TMT_FOR_TENSORS(tensor, model) {
		int rc = write_tensor(&writer, tensor, err);
		if (rc < 0 && !output->has_failed)
			tmt_error_prefix(err, "tensor '%s'", TMT_SHOW(tensor->key));
		TMT_TRY(rc);
	}

	TMT_BUFFER(manifest);
	TMT_TRY(tmt_manifest_encode(writer.manifest, NULL, &manifest, err));
	uint64_t data_end = version->manifest_alignment > 1 ?
				    tmt_round_up(output->position, writer.alignment) :
				    output->position;
	int rc = tmt_new_file_frame(file, version, tmt_buffer_span(&manifest), data_end, err);
	output->has_failed = rc < 0;
	return rc;
}
