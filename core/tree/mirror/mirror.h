/* A directory as the source. Its directories are read, and its tensor files opened as trees of
 * their own, when they are first entered. A local one is live: an entry that has changed gets a new
 * node when it is next looked up or listed, and the old node serves those who still have it. */
#pragma once

#include "source/directory.h"
#include "tree/handle.h"

struct tmt_mirror_node {
	struct tmt_node node;
	enum tmt_entry_kind kind;
	char *path;
	uint64_t size;
	struct tmt_entry_status status; /* when it was listed */
	bool is_model;			/* .model: the container of the folder `path` */

	pthread_mutex_t lock; /* for the rest */
	uint64_t listed_at_ms,
		listing_number;	  /* of a directory's latest listing; 0 before the first */
	uint64_t seen_in_listing; /* guarded by the lock of its directory */
	uint64_t failed_at_ms;
	uint64_t plain_at_ms; /* when a directory was last found to be no checkpoint */
	struct tmt_container *container;
	/* Once this is set, `container` may be read without the lock. */
	struct tmt_tree *_Atomic tree;
	/* A file without a status to know it by stays open, so that every open gets one version. */
	struct tmt_source *pinned_file;

	struct tmt_mirror_node *next_awake; /* these three belong to idle.c */
	bool is_awake;
	uint64_t used_at_ms;
};

static inline struct tmt_mirror_node *tmt_as_mirror(const struct tmt_node *node)
{
	return (struct tmt_mirror_node *)node;
}

extern const struct tmt_node_kind tmt_mirror_plain_kind, tmt_mirror_container_kind;

/* entry.c: what all kinds share. */

/* Needs the tree lock. False without memory. */
bool tmt_mirror_init(struct tmt_node *node, const struct tmt_directory_entry *entry);
void tmt_mirror_prepare(struct tmt_node *node);
void tmt_mirror_describe(struct tmt_node *node, struct tmt_entry *entry);
void tmt_mirror_free(struct tmt_node *node);

/* Gives a container that the node has just opened the owner and modes for the files in it. */
void tmt_mirror_pass_permissions_on(const struct tmt_node *node, struct tmt_container *container);

/* container.c */

/* Opens the node's container unless it is open. Logs a failure. */
int tmt_mirror_load(struct tmt_node *node);
/* The same for a node that nobody else knows yet. Logs nothing. */
int tmt_mirror_open_tree(struct tmt_node *node, struct tmt_error *err);
/* Frees a node with its container, if it has one. */
void tmt_mirror_free_container(struct tmt_node *node);

/* idle.c: a container in which no file has been open for a second holds no descriptors. */

/* Call it when the node's container is about to be used. */
void tmt_mirror_wake(struct tmt_mirror_node *mirror);
/* Call it before the node's container is freed. */
void tmt_mirror_stop_watching(struct tmt_mirror_node *mirror);
/* Ends the thread that does it, once no container is left. */
void tmt_mirror_stop_idling(void);
