/* Copies of HDF5 files that libhdf5 cannot map, because they are compressed or remote. All lie in
 * one temporary file, so that any number of them hold one descriptor. */
#include "base/disk.h"
#include "format/hdf5/hdf5.h"

/* A multiple of any filesystem's block, so that a copy's space can be given back whole. */
#define ALIGNMENT (64 * TMT_KIB)

static struct {
	pthread_mutex_t lock;
	size_t copies;
	int fd; /* open while there are copies */
	uint64_t end;
} shared = { .lock = PTHREAD_MUTEX_INITIALIZER };

struct copy {
	struct tmt_source source;
	uint64_t offset, room;
	char name[];
};

static int copy_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		     struct tmt_error *err)
{
	return tmt_disk_read(source->fd, out, len, offset, err);
}

static void copy_destroy(struct tmt_source *source)
{
	struct copy *copy = (struct copy *)source;
	tmt_disk_punch(source->fd, copy->offset, copy->room);
	free(copy);
	TMT_LOCKED(&shared.lock);
	if (--shared.copies == 0)
		close(shared.fd);
}

/* Returns the descriptor. */
static int reserve(uint64_t room, uint64_t *offset, struct tmt_error *err)
{
	TMT_LOCKED(&shared.lock);
	if (shared.copies == 0) {
		shared.end = 0;
		TMT_TRY(shared.fd = tmt_disk_open_temporary(err));
	}
	shared.copies++;
	*offset = shared.end;
	shared.end += room;
	return shared.fd;
}

int tmt_hdf5_copy(struct tmt_stream *stream, const char *name, struct tmt_source **out,
		  uint64_t *offset, struct tmt_error *err)
{
	static const struct tmt_source_ops ops = { .read = copy_read, .destroy = copy_destroy };
	/* A size that a file only claims must not use up the offsets that others need. */
	if (stream->size > (uint64_t)1024 * TMT_GIB)
		return tmt_fail(
			err, EFBIG,
			"it is an HDF5 file that has to be copied, over the limit of 1 TiB");
	TMT_AUTOFREE struct copy *made = malloc(sizeof(*made) + strlen(name) + 1);
	if (!made)
		return tmt_fail_memory(err);
	made->room = tmt_round_up(stream->size, ALIGNMENT);
	int fd = reserve(made->room, &made->offset, err);
	TMT_TRY(fd);
	struct copy *copy = TMT_TAKE(made);
	TMT_AUTOSOURCE struct tmt_source *source = &copy->source;
	tmt_source_init(source, &ops, memcpy(copy->name, name, strlen(name) + 1),
			copy->offset + stream->size);
	source->fd = fd;
	TMT_TRY(tmt_stream_write_temporary(stream, fd, copy->offset, err));
	*offset = copy->offset;
	*out = TMT_TAKE(source);
	return 0;
}
