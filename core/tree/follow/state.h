/* One state of a followed file, with its tree. All of this is thread-safe, and called without a
 * tree lock. */
#pragma once

#include "open/follow.h"
#include "tree/tensor_node.h"

#include <sys/queue.h>

/* The states that are still in use. */
struct tmt_state_list {
	pthread_mutex_t lock;
	LIST_HEAD(, tmt_state) states;
};

struct tmt_state {
	atomic_uint references;
	uint64_t number; /* from 1 */
	struct tmt_container *container;
	struct tmt_state_mark mark;
	struct tmt_tree *tree;
	struct tmt_buffer blobs; /* where its files' bytes lie, sorted */
	struct tmt_state_list *list;
	LIST_ENTRY(tmt_state) link;
};

/* Opens the present state, as tmt_followed_open_state() does. */
int tmt_state_open(const struct tmt_container *followed, const struct tmt_state *previous,
		   struct tmt_state_list *list, struct tmt_state **out, struct tmt_error *err);

struct tmt_state *tmt_state_ref(struct tmt_state *state);
void tmt_state_unref(struct tmt_state *state); /* takes NULL too */
TMT_DEFINE_CLEANUP(tmt_state_unref, struct tmt_state)
#define TMT_AUTOSTATE TMT_CLEANUP(tmt_state_unref_at)

static inline bool tmt_is_tensor_file(const struct tmt_node *node)
{
	return node && node->kind == &tmt_tensor_file_kind &&
	       !tmt_as_tensor_node(node)->is_side_file;
}

static inline const struct tmt_part *tmt_part_of_file(const struct tmt_node *node)
{
	return tmt_record_of(node)->tensor->parts;
}

/* These two take a tensor's file of another state, and give one of `state` or NULL. That lasts as
 * long as the state. The first goes by its path; the second finds where it has been renamed to. */
struct tmt_node *tmt_state_file_at(const struct tmt_state *state, const struct tmt_node *file);
struct tmt_node *tmt_state_renamed_file(const struct tmt_state *state, const struct tmt_node *file);

/* Has the runtime forget its verdicts on checksums, other than those that this state needs. */
void tmt_state_forget_other_verdicts(struct tmt_state *state);

/* Has each state look at its file. A source tells an append from an overwrite of the same size by
 * having seen the writer's lock, so it has to look while the writer is there. */
void tmt_states_check_sources(struct tmt_state_list *list);
