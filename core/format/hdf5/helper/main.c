/* Opens the file, and answers requests for its listing and for ranges of its datasets. */
#include "format/hdf5/helper/helper.h"

#include <hdf5_hl.h>
#include <stdio.h>
#include <sys/mman.h>

#define MAX_CHUNK_CACHE (256 * TMT_MIB)

/* From version 3 on, the superblock has flags that a writer sets until it closes the file. */
static bool is_open_for_writing(const char *image, uint64_t size)
{
	enum { VERSION_AT = 8, FLAGS_AT = 11, WRITING = 1, SWMR_WRITING = 4 };
	for (uint64_t at = 0; at + FLAGS_AT < size; at = at ? 2 * at : 512)
		if (memcmp(image + at, TMT_HDF5_MAGIC, strlen(TMT_HDF5_MAGIC)) == 0)
			return image[at + VERSION_AT] >= 3 &&
			       image[at + FLAGS_AT] & (WRITING | SWMR_WRITING);
	return false;
}

static hid_t open_file(uint64_t offset, uint64_t size, struct tmt_error *err)
{
	H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
	H5PLset_loading_state(0);
	helper_register_filters();
	/* libhdf5 can open neither at an offset, nor a file that has no name. */
	uint64_t lead = offset % (uint64_t)sysconf(_SC_PAGESIZE);
	char *pages = mmap(NULL, lead + size + !size, PROT_READ, MAP_PRIVATE, TMT_HDF5_FILE_FD,
			   (off_t)(offset - lead));
	if (pages == MAP_FAILED)
		return tmt_fail_errno(err, "it is an HDF5 file that cannot be mapped");
	hid_t file = H5LTopen_file_image(pages + lead, size,
					 H5LT_FILE_IMAGE_DONT_COPY | H5LT_FILE_IMAGE_DONT_RELEASE);
	if (file >= 0)
		return file;
	if (is_open_for_writing(pages + lead, size))
		return tmt_fail(err, EBUSY,
				"it is an HDF5 file that its writer has not closed; wait for that, "
				"or if the writer is gone, run 'h5clear -s' on it");
	return tmt_malformed(err, "it is an HDF5 file that is cut short, damaged, or in a newer "
				  "format than " HELPER_LIBRARY " reads");
}

/* Rows are read in order, so the cache should hold one band of chunks across all columns. */
static hid_t open_dataset(hid_t file, const char *path)
{
	hsize_t shape[H5S_MAX_RANK], chunk[H5S_MAX_RANK];
	double band = 0;
	{
		AUTOID first = H5Dopen2(file, path, H5P_DEFAULT);
		AUTOID space = H5Dget_space(first);
		AUTOID type = H5Dget_type(first);
		AUTOID creation = H5Dget_create_plist(first);
		int rank = H5Sget_simple_extent_dims(space, shape, NULL);
		if (rank > 0 && H5Pget_layout(creation) == H5D_CHUNKED &&
		    H5Pget_chunk(creation, rank, chunk) == rank) {
			band = (double)H5Tget_size(type) * (double)chunk[0];
			for (int axis = 1; axis < rank; axis++)
				band *= (double)tmt_round_up(shape[axis], chunk[axis]);
		}
	}
	AUTOID access = H5Pcreate(H5P_DATASET_ACCESS);
	H5Pset_chunk_cache(access, 100003,
			   band < MAX_CHUNK_CACHE ? (size_t)band + TMT_MIB : MAX_CHUNK_CACHE, 1);
	return H5Dopen2(file, path, access);
}

/* A range of elements is a few boxes, each of which is unbroken in C order. */
static int read_range(hid_t dataset, struct tmt_hdf5_request request, struct tmt_buffer *out,
		      struct tmt_error *err)
{
	AUTOID space = H5Dget_space(dataset);
	AUTOID stored_type = H5Dget_type(dataset);
	AUTOID type = helper_little_endian(stored_type);
	hsize_t shape[H5S_MAX_RANK], start[H5S_MAX_RANK], counts[H5S_MAX_RANK];
	int rank = H5Sget_simple_extent_dims(space, shape, NULL);
	size_t width = H5Tget_size(type);
	tmt_buffer_resize(out, request.len);
	TMT_TRY(tmt_buffer_check(out, err));
	if (rank < 0 || width == 0)
		return helper_fail("it cannot be opened", err);
	AUTOID transfer = H5Pcreate(H5P_DATASET_XFER);
	H5Pset_edc_check(transfer, request.ignores_checksums ? H5Z_DISABLE_EDC : H5Z_ENABLE_EDC);

	for (uint64_t done = 0, size; done < request.len / width; done += size) {
		uint64_t at = request.offset / width + done, left = request.len / width - done;
		uint64_t step = (uint64_t)H5Sget_simple_extent_npoints(space);
		size = rank == 0;
		for (int axis = 0; axis < rank; axis++) {
			step /= shape[axis];
			start[axis] = at / step % shape[axis];
			counts[axis] = size ? shape[axis] : 1;
			if (size == 0 && at % step == 0 && left >= step) {
				counts[axis] = tmt_min(left / step, shape[axis] - start[axis]);
				size = counts[axis] * step;
			}
		}
		AUTOID memory = rank ? H5Screate_simple(rank, counts, NULL) : H5Screate(H5S_SCALAR);
		if ((rank > 0 &&
		     H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, counts, NULL) < 0) ||
		    H5Dread(dataset, type, memory, space, transfer, out->bytes + done * width) < 0)
			return helper_fail("it cannot be decoded", err);
	}
	return 0;
}

static int answer(hid_t file, struct tmt_hdf5_request request, const char *path,
		  struct tmt_buffer *out, struct tmt_error *err)
{
	static char *open_path;
	static hid_t dataset = -1;
	if (request.path_len == 0)
		return helper_list(file, out, err);
	if (!open_path || strcmp(open_path, path) != 0) {
		close_id(&dataset);
		free(open_path);
		open_path = strdup(path);
		dataset = open_dataset(file, path);
	}
	return read_range(dataset, request, out, err);
}

static bool send_reply(bool failed, struct tmt_span bytes)
{
	struct tmt_hdf5_reply reply = { failed, bytes.len };
	return fwrite(&reply, sizeof(reply), 1, stdout) == 1 &&
	       fwrite(bytes.bytes, 1, bytes.len, stdout) == bytes.len && fflush(stdout) == 0;
}

int main(int argc, char **argv)
{
	if (argc != 3 || dup2(STDIN_FILENO, STDOUT_FILENO) < 0) {
		fputs("tensormount-hdf5 is run by tensormount, and not by hand\n", stderr);
		return 2;
	}
	struct tmt_error err;
	hid_t file = open_file(strtoull(argv[1], NULL, 10), strtoull(argv[2], NULL, 10), &err);
	for (struct tmt_hdf5_request request; fread(&request, sizeof(request), 1, stdin) == 1;) {
		TMT_BUFFER(path);
		TMT_BUFFER(out);
		char *room = tmt_buffer_extend(&path, request.path_len);
		if (!room || fread(room, 1, path.len, stdin) != path.len)
			break;
		bool failed =
			file < 0 || answer(file, request, tmt_buffer_string(&path), &out, &err) < 0;
		if (!send_reply(failed, failed ? tmt_span_of(err.text) : tmt_buffer_span(&out)))
			break;
	}
	/* Closing is one more chance for a damaged file to crash the library. */
	_exit(0);
}
