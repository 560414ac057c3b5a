#include "format/torch/pieces.h"

#include "base/digest.h"
#include "model/part_stream.h"

void tmt_joiner_free(struct tmt_joiner *joiner)
{
	TMT_FOR_ITEMS(struct tmt_joined *, tensor, &joiner->tensors)
		tmt_buffer_free(&(*tensor)->boxes);
	tmt_buffer_free(&joiner->tensors);
	tmt_table_free(&joiner->by_name);
	tmt_arena_free(&joiner->arena);
}

struct tmt_joined *tmt_joiner_find(const struct tmt_joiner *joiner, struct tmt_span name)
{
	uint64_t hash = tmt_hash(name.bytes, name.len, 0);
	for (struct tmt_link *link = NULL;
	     joiner->by_name.count > 0 && (link = tmt_table_next(&joiner->by_name, hash, link));)
		if (tmt_span_equal(((struct tmt_joined *)link)->name, name))
			return (struct tmt_joined *)link;
	return NULL;
}

int tmt_joiner_tensor(struct tmt_joiner *joiner, struct tmt_span name,
		      const struct tmt_dtype *dtype, const uint64_t *shape, size_t rank,
		      struct tmt_joined **out, struct tmt_error *err)
{
	struct tmt_joined *tensor = *out = tmt_joiner_find(joiner, name);
	if (tensor && (tensor->dtype != dtype || tensor->rank != rank ||
		       (shape && memcmp(shape, tensor->shape, rank * sizeof(*shape)) != 0)))
		return tmt_malformed(err, "the ranks disagree on its type or shape");
	if (tensor)
		return 0;
	TMT_TRY(tmt_model_check_count(joiner->by_name.count + 1, err));
	if ((!joiner->by_name.buckets && !tmt_table_init(&joiner->by_name)) ||
	    !(tensor = tmt_arena_alloc(&joiner->arena, 1, sizeof(*tensor))))
		return tmt_fail_memory(err);
	*tensor = (struct tmt_joined){
		.name = tmt_arena_copy(&joiner->arena, name),
		.dtype = dtype,
		.rank = rank,
		.shape = tmt_arena_alloc(&joiner->arena, rank + 1, sizeof(*shape)),
	};
	if (!tensor->name.bytes || !tensor->shape)
		return tmt_fail_memory(err);
	if (shape)
		memcpy(tensor->shape, shape, rank * sizeof(*shape));
	tmt_buffer_add(&joiner->tensors, &tensor, sizeof(struct tmt_joined *));
	tmt_table_add(&joiner->by_name, &tensor->link, tmt_hash(name.bytes, name.len, 0));
	*out = tensor;
	return tmt_buffer_check(&joiner->tensors, err);
}

int tmt_joiner_add(struct tmt_joiner *joiner, struct tmt_joined *tensor, struct tmt_box box,
		   size_t item_size, struct tmt_error *err)
{
	struct tmt_arena *arena = &joiner->input->files->arena;
	size_t rank = tensor->is_flat ? 1 : tensor->rank;
	if (++joiner->piece_count > TMT_MAX_PIECES)
		return tmt_fail(err, EFBIG, "it has more pieces than the limit of 50 million");
	for (size_t axis = 0; axis < rank; axis++)
		if (box.shape[axis] == 0)
			return 0;
	box.start = tmt_arena_dup(arena, box.start, rank * sizeof(uint64_t));
	box.shape = tmt_arena_dup(arena, box.shape, rank * sizeof(uint64_t));
	box.item = tmt_arena_dup(arena, box.item, item_size);
	tmt_buffer_add(&tensor->boxes, &box, sizeof(box));
	return box.start && box.shape && box.item ? tmt_buffer_check(&tensor->boxes, err) :
						    tmt_fail_memory(err);
}

int tmt_joiner_keep(struct tmt_joiner *joiner, const char *file, struct tmt_part part,
		    const struct tmt_stored_array **out, struct tmt_error *err)
{
	part.source = NULL;
	*out = tmt_arena_dup(&joiner->input->files->arena, &(struct tmt_stored_array){ file, part },
			     sizeof(**out));
	return *out ? 0 : tmt_fail_memory(err);
}

int tmt_joiner_add_whole(struct tmt_joiner *joiner, const char *file, struct tmt_span name,
			 const uint64_t *shape, size_t rank, struct tmt_part part,
			 struct tmt_error *err)
{
	static const uint64_t origin[TMT_MAX_RANK];
	struct tmt_stored_piece piece = { 0 };
	struct tmt_joined *tensor;
	int rc = tmt_joiner_tensor(joiner, name, part.dtype, shape, rank, &tensor, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(name));
	TMT_TRY(tmt_joiner_keep(joiner, file, part, &piece.array, err));
	return tmt_joiner_add(joiner, tensor, (struct tmt_box){ origin, tensor->shape, &piece },
			      sizeof(piece), err);
}

static int open_stored(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
		       struct tmt_chunk_place place, struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_stored_piece *piece = place.box->item;
	TMT_AUTOSOURCE struct tmt_source *file = NULL;
	TMT_AUTOSTREAM struct tmt_stream *whole = NULL;
	TMT_AUTOSTREAM struct tmt_stream *window = NULL;
	TMT_TRY(tmt_fileset_open((struct tmt_fileset *)chunks->context, piece->array->file, &file,
				 err));
	struct tmt_part part = piece->array->part;
	part.source = file;
	uint64_t span = 1, start = piece->start * chunks->element_size;
	for (size_t axis = 0; axis < chunks->rank; axis++)
		span = piece->steps ? span + (place.box->shape[axis] - 1) * piece->steps[axis] :
				      span * place.box->shape[axis];
	span *= chunks->element_size;
	if (!tmt_within(start, span, part.size))
		return tmt_malformed(err, "%s: it holds too little", piece->array->file);
	/* As a part of its own, a range has its checksum checked by whoever reads all of it. */
	if (part.encoding == &tmt_encoding_raw && !part.expression) {
		part.offset += start;
		part.size = part.stored_size = span;
		start = 0;
	}
	TMT_TRY(tmt_part_open(runtime, &part, &whole, err));
	if (span < part.size && !runtime->ignores_checksums)
		TMT_TRY(tmt_part_check(runtime, &part, err));
	if (span == part.size)
		window = tmt_stream_ref(whole);
	else
		TMT_TRY(tmt_window_open(whole, start, span, &window, err));
	if (piece->steps)
		return tmt_gather_open(window, part.encoding != &tmt_encoding_raw,
				       &(struct tmt_strides){ chunks->element_size, chunks->rank,
							      place.box->shape, piece->steps },
				       out, err);
	*out = TMT_TAKE(window);
	return 0;
}

/* Two replicas are known to differ if each is all of its storage, and their CRCs do. */
static bool stored_differ(const struct tmt_box *left, const struct tmt_box *right)
{
	const struct tmt_part *a = &((const struct tmt_stored_piece *)left->item)->array->part;
	const struct tmt_part *b = &((const struct tmt_stored_piece *)right->item)->array->part;
	return a->member && b->member && !a->expression && !b->expression && a->size == b->size &&
	       a->size == a->member->size && b->size == b->member->size &&
	       a->member->crc != b->member->crc;
}

static int join(struct tmt_joiner *joiner, struct tmt_joined *tensor, struct tmt_error *err)
{
	uint64_t count;
	if (!tmt_tensor_count(&(struct tmt_tensor){ .shape = tensor->shape, .rank = tensor->rank },
			      &count))
		return tmt_malformed(err, "its number of elements overflows 64 bits");
	struct tmt_chunks chunks = joiner->chunks;
	chunks.element_size = tmt_joined_element_size(tensor->dtype);
	chunks.rank = tensor->is_flat ? 1 : tensor->rank;
	chunks.shape = tensor->is_flat ? &count : tensor->shape;
	chunks.boxes = TMT_ITEMS(&tensor->boxes, struct tmt_box);
	chunks.box_count = TMT_ITEM_COUNT(&tensor->boxes, struct tmt_box);
	if (!chunks.open) {
		chunks.open = open_stored;
		chunks.differ = stored_differ;
		chunks.context = joiner->input->files;
		chunks.has_checksums = true;
		TMT_FOR_EACH(box, chunks.boxes, chunks.box_count)
			if (!((const struct tmt_stored_piece *)box->item)->array->part.member)
				chunks.has_checksums = false;
	}
	struct tmt_part part;
	TMT_TRY(tmt_chunked_part(joiner->input->files, tensor->dtype, chunks, &part, err));
	tmt_buffer_free(&tensor->boxes);
	if (tensor->dtype->bits == 4) {
		if (tensor->rank == 0)
			tensor->shape[tensor->rank++] = 1;
		tensor->shape[tensor->rank - 1] *= 2;
	}
	return tmt_model_add_file(joiner->input->model, tensor->name, tensor->shape, tensor->rank,
				  part, err);
}

int tmt_joiner_finish(struct tmt_joiner *joiner, struct tmt_error *err)
{
	TMT_FOR_ITEMS(struct tmt_joined *, tensor, &joiner->tensors) {
		int rc = join(joiner, *tensor, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW((*tensor)->name));
	}
	return 0;
}
