#include "tree/follow/follow.h"

#include "base/interrupt.h"
#include "base/log.h"
#include "base/timer.h"
#include "tree/follow/advance.h"

enum {
	/* Polling needs no inotify watch, and sees the writes of other machines. */
	POLL_MS = 100,
	/* After slow work the thread rests as long, up to this. */
	MAX_REST_MS = 500,
	/* A file cannot be opened in the middle of an append or a copy, which is no news. */
	REPORT_AFTER_MS = 2000,
	/* While the file stays as it was when it failed, the pause doubles up to this. */
	MAX_RETRY_MS = 30 * 1000,
};

struct tmt_poller {
	struct tmt_tree *tree;
	struct tmt_timer timer;
	atomic_bool is_stopping;

	/* While the file's present state cannot be opened. */
	uint64_t failing_since_ms; /* else 0 */
	uint64_t retry_at_ms, retry_pause_ms;
	uint64_t failed_stamp;
	bool is_reported;
};

int tmt_follow_build(struct tmt_container *container, struct tmt_tree **out, struct tmt_error *err)
{
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	TMT_TRY(tmt_build_empty(container, &tmt_proxy_root_kind, &tree, err));
	struct tmt_proxy_root *root = tmt_proxy_root_of(tree);
	/* Requests that overlap must not keep a new state waiting for ever. */
	root->bindings = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	pthread_mutex_init(&root->states.lock, NULL);

	TMT_AUTOSTATE struct tmt_state *first = NULL;
	TMT_TRY(tmt_state_open(container, NULL, &root->states, &first, err));
	tmt_proxy_bind(&root->proxy, first, first->tree->root);
	tree->model.tensor_count = first->tree->model.tensor_count;
	tree->model.total_size = first->tree->model.total_size;
	*out = TMT_TAKE(tree);
	return 0;
}

static bool is_stopping(void *context)
{
	return ((const struct tmt_poller *)context)->is_stopping;
}

static void note_failure(struct tmt_poller *poller, const struct tmt_error *err)
{
	uint64_t now = tmt_now_ms();
	poller->retry_pause_ms = tmt_min(2 * poller->retry_pause_ms + POLL_MS, MAX_RETRY_MS);
	poller->retry_at_ms = now + poller->retry_pause_ms;
	if (poller->is_reported || poller->is_stopping ||
	    now < poller->failing_since_ms + REPORT_AFTER_MS)
		return;
	poller->is_reported = true;
	tmt_log(TMT_ERROR, "%s; the mount shows the last state that it could open", err->text);
}

/* Failing can take long, as when a crashed writer's data has to be checked. */
static bool is_worth_trying(struct tmt_poller *poller)
{
	uint64_t stamp = tmt_followed_stamp(poller->tree->container);
	if (stamp != poller->failed_stamp)
		poller->retry_at_ms = poller->retry_pause_ms = 0;
	poller->failed_stamp = stamp;
	return tmt_now_ms() >= poller->retry_at_ms;
}

static void look_for_state(struct tmt_poller *poller)
{
	struct tmt_proxy_root *root = tmt_proxy_root_of(poller->tree);
	const struct tmt_state *current = root->proxy.state;
	tmt_states_check_sources(&root->states);
	if (!tmt_followed_state_is_current(current->container, &current->mark)) {
		struct tmt_error err;
		TMT_AUTOSTATE struct tmt_state *next = NULL;
		if (!is_worth_trying(poller))
			return;
		poller->failing_since_ms = poller->failing_since_ms ?: tmt_now_ms();
		if (tmt_state_open(poller->tree->container, current, &root->states, &next, &err) <
		    0) {
			note_failure(poller, &err);
			return;
		}
		tmt_follow_advance(poller->tree, next);
	}
	if (poller->is_reported)
		tmt_log(TMT_WARNING, "%s: it is followed again",
			poller->tree->container->source->name);
	poller->failing_since_ms = poller->retry_at_ms = poller->retry_pause_ms = 0;
	poller->is_reported = false;
}

static bool poll_file(void *context)
{
	struct tmt_poller *poller = context;
	uint64_t started = tmt_now_ms();
	tmt_interrupt_watch(is_stopping, poller);
	look_for_state(poller);
	uint64_t spent = tmt_now_ms() - started;
	tmt_timer_arm(&poller->timer, (unsigned)tmt_max(POLL_MS, tmt_min(spent, MAX_REST_MS)));
	return true;
}

int tmt_follow_start(struct tmt_tree *tree, struct tmt_error *err)
{
	if (tree->root->kind != &tmt_proxy_root_kind)
		return 0;
	TMT_AUTOFREE struct tmt_poller *poller = calloc(1, sizeof(*poller));
	if (!poller)
		return tmt_fail_memory(err);
	poller->tree = tree;
	TMT_TRY(tmt_timer_start(&poller->timer, poll_file, poller, err));
	tmt_timer_arm(&poller->timer, POLL_MS);
	tmt_proxy_root_of(tree)->poller = TMT_TAKE(poller);
	return 0;
}

void tmt_follow_stop(struct tmt_tree *tree)
{
	if (tree->root->kind != &tmt_proxy_root_kind)
		return;
	TMT_AUTOFREE struct tmt_poller *poller = TMT_TAKE(tmt_proxy_root_of(tree)->poller);
	if (!poller)
		return;
	poller->is_stopping = true;
	tmt_timer_stop(&poller->timer);
}
