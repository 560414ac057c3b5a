/* The kernel fails an open, or a mapping, unless all opens of an inode have the same backing file
 * or all have none. So the first open decides, and that holds until the last has been released. */
#include "daemon/passthrough.h"

#include "base/digest.h"
#include "base/table.h"
#include "daemon/filesystem.h"
#include "source/file.h"
#include "tree/backing.h"

#include <fcntl.h>

/* A smaller tensor is served from the page cache anyway, and a reflink would not repay its cost. */
#define MIN_REFLINK TMT_MIB

struct open_inode {
	struct tmt_link link;
	fuse_ino_t ino;
	unsigned opens; /* under the table's lock */

	pthread_mutex_t lock; /* for the rest */
	bool is_decided;
	enum tmt_backing kind;
	int backing_id; /* 0 for none */
};

struct passthrough {
	struct mounter *mounter;
	struct reflinks *reflinks;
	pthread_mutex_t lock; /* for the table */
	struct tmt_table inodes;
};

struct passthrough *passthrough_new(struct mounter *mounter, struct reflinks *reflinks)
{
	TMT_AUTOFREE struct passthrough *passthrough = calloc(1, sizeof(*passthrough));
	if (!passthrough || !tmt_table_init(&passthrough->inodes))
		return NULL;
	passthrough->mounter = mounter;
	passthrough->reflinks = reflinks;
	pthread_mutex_init(&passthrough->lock, NULL);
	return TMT_TAKE(passthrough);
}

void passthrough_free(struct passthrough *passthrough)
{
	if (!passthrough)
		return;
	struct tmt_table *inodes = &passthrough->inodes;
	for (size_t i = 0; inodes->count > 0; i++)
		for (struct tmt_link *link; (link = inodes->buckets[i]); free(link))
			tmt_table_remove(inodes, link);
	tmt_table_free(inodes);
	free(passthrough);
}

static uint64_t hash_of(fuse_ino_t ino)
{
	return tmt_hash(&ino, sizeof(ino), 0);
}

/* Needs the table's lock. */
static struct open_inode *find(const struct passthrough *passthrough, fuse_ino_t ino)
{
	struct tmt_link *link = NULL;
	do
		link = tmt_table_next(&passthrough->inodes, hash_of(ino), link);
	while (link && ((struct open_inode *)link)->ino != ino);
	return (struct open_inode *)link;
}

/* NULL without memory. */
static struct open_inode *count_open(struct passthrough *passthrough, fuse_ino_t ino)
{
	TMT_LOCKED(&passthrough->lock);
	struct open_inode *inode = find(passthrough, ino);
	if (!inode && (inode = calloc(1, sizeof(*inode)))) {
		inode->ino = ino;
		pthread_mutex_init(&inode->lock, NULL);
		tmt_table_add(&passthrough->inodes, &inode->link, hash_of(ino));
	}
	if (inode)
		inode->opens++;
	return inode;
}

/* Gives the inode, to be freed, if that was its last open. */
static struct open_inode *count_release(struct passthrough *passthrough, fuse_ino_t ino)
{
	TMT_LOCKED(&passthrough->lock);
	struct open_inode *inode = find(passthrough, ino);
	assert(inode);
	if (--inode->opens > 0)
		return NULL;
	tmt_table_remove(&passthrough->inodes, &inode->link);
	return inode;
}

/* A descriptor of a file that has the range's bytes and no others, or a negative number. */
static int open_backing(struct passthrough *passthrough, enum tmt_backing kind,
			struct tmt_source_range range)
{
	struct tmt_error ignored;
	if (kind == TMT_TENSOR_BYTES)
		return range.size >= MIN_REFLINK ? reflinks_open(passthrough->reflinks, range) : -1;
	if (kind == TMT_WHOLE_FILE && tmt_source_check(range.source, &ignored) == 0)
		return tmt_file_duplicate(range.source, &ignored);
	return -1;
}

int passthrough_open(struct passthrough *passthrough, fuse_req_t req, fuse_ino_t ino,
		     struct fuse_file_info *info)
{
	if (!passthrough)
		return 0;
	struct open_inode *inode = count_open(passthrough, ino);
	if (!inode)
		return -ENOMEM;
	/* On the backing file, O_DIRECT would demand aligned reads, or fail the open. */
	bool wants_direct = info->flags & O_DIRECT;
	TMT_LOCKED(&inode->lock);
	if (!inode->is_decided && !wants_direct) {
		struct tmt_source_range range = { 0 };
		inode->kind = tmt_handle_backing(handle_of(info), &range);
		TMT_AUTOCLOSE int backing = open_backing(passthrough, inode->kind, range);
		if (backing >= 0)
			inode->backing_id = mounter_register(passthrough->mounter, backing);
	}
	inode->is_decided = true;
	if (inode->backing_id == 0)
		return 0;
	/* With direct I/O, only mappings go to the backing file. A reflink has a page cache of its
	 * own, so large reads are better spliced from the container's. */
	info->direct_io = wants_direct || (inode->kind == TMT_TENSOR_BYTES && info->direct_io);
	filesystem_of(req)->runtime->counters.passthrough_opens++;
	return inode->backing_id;
}

void passthrough_release(struct passthrough *passthrough, fuse_ino_t ino)
{
	TMT_AUTOFREE struct open_inode *unused =
		passthrough ? count_release(passthrough, ino) : NULL;
	if (unused && unused->backing_id != 0)
		mounter_unregister(passthrough->mounter, unused->backing_id);
}
