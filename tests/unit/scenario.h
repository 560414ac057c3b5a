/* A fixed series of edits, through the tree, that visits every way of writing. Each step is at
 * most one commit, so the container must always be as it was after some step. */
#pragma once

#include "tree/tree.h"

struct mounted {
	struct tmt_container *container;
	struct tmt_tree *tree;
};

/* Variants 0 to 3: both versions, each raw and compressed. */
enum { SCENARIO_VARIANTS = 4 };
/* Added to a variant, makes changes records as in a large model. */
enum { SCENARIO_RECORDS = 4 };

/* Added to a variant, this chooses a second series, which names and restores states and imports a
 * checkpoint. scenario_choose() takes such a number, and returns the variant. */
enum { SCENARIO_STATES = 8 };
int scenario_choose(int number);

/* Makes a container with two tensors, as an earlier mount would have left it. */
void scenario_prepare(const char *path, int variant);

/* On failure leaves nothing to free. */
int scenario_mount(const char *path, int variant, struct mounted *out);

/* As a kill would, unless the tree has been finished. */
void scenario_free(struct mounted *mounted);

size_t scenario_steps(void);
int scenario_run_step(struct tmt_tree *tree, size_t step);
bool scenario_step_syncs(size_t step);

/* Creates a small tensor that no step touches. */
int scenario_add_one_more(struct tmt_tree *tree);

/* A hash of the names, types, attributes and bytes that a tree shows, and of its named states. */
uint64_t scenario_tree_state(struct tmt_tree *tree);

/* The same of a file, whose digests are checked too. Fails if it does not open. */
int scenario_file_state(const char *path, uint64_t *state);

/* These run the commands; the second with a small checkpoint. */
int scenario_revert(const char *path, const char *name);
int scenario_commit(const char *path, const char *name);

/* Runs repair, and deletes the bytes that it cut. */
int scenario_repair(const char *path);
