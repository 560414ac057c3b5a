/* Closes the descriptors of a mirror's containers while nobody uses them, so that deleting a
 * checkpoint frees its space. A process has one mirror at a time. */
#include "base/timer.h"
#include "format/hdf5/client.h"
#include "tree/mirror/mirror.h"

enum { IDLE_AFTER_MS = 1000, SWEEP_EVERY_MS = 500 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tmt_mirror_node *awake;
static struct tmt_timer timer;

static bool has_open_files(struct tmt_tree *tree)
{
	TMT_TREE_LOCKED(tree);
	return tree->handles;
}

/* Returns whether none is left awake. */
static bool sweep(void *unused)
{
	TMT_LOCKED(&lock);
	for (struct tmt_mirror_node **at = &awake, *mirror; (mirror = *at);) {
		if (has_open_files(mirror->tree))
			mirror->used_at_ms = tmt_now_ms();
		if (tmt_now_ms() - mirror->used_at_ms < IDLE_AFTER_MS) {
			at = &mirror->next_awake;
			continue;
		}
		tmt_container_set_idle(mirror->container, true);
		/* The helper has a descriptor of the last HDF5 file, and is started again when
		 * needed. */
		if (strcmp(mirror->container->model->format, tmt_format_hdf5.name) == 0)
			tmt_hdf5_retire_helper();
		mirror->is_awake = false;
		*at = mirror->next_awake;
	}
	return !awake;
}

void tmt_mirror_wake(struct tmt_mirror_node *mirror)
{
	struct tmt_error ignored;
	TMT_LOCKED(&lock);
	mirror->used_at_ms = tmt_now_ms();
	if (mirror->is_awake ||
	    (!timer.is_running && tmt_timer_start(&timer, sweep, NULL, &ignored) < 0))
		return;
	tmt_container_set_idle(mirror->container, false);
	mirror->is_awake = true;
	mirror->next_awake = awake;
	awake = mirror;
	tmt_timer_arm(&timer, SWEEP_EVERY_MS);
}

void tmt_mirror_stop_watching(struct tmt_mirror_node *mirror)
{
	TMT_LOCKED(&lock);
	struct tmt_mirror_node **at = &awake;
	while (mirror->is_awake && *at != mirror)
		at = &(*at)->next_awake;
	if (mirror->is_awake)
		*at = mirror->next_awake;
}

void tmt_mirror_stop_idling(void)
{
	tmt_timer_stop(&timer);
	timer = (struct tmt_timer){ 0 };
}
