/* Records all that the scenario does to the disk, then rebuilds the file as a crash at each point
 * could have left it. A kill keeps every call that was made. Power loss keeps what was synced, and
 * of each later write any of its sectors, and perhaps the size that it gave the file. */
#include "faults.h"
#include "fixture.h"
#include "scenario.h"
#include "suites.h"

#include <fcntl.h>
#include <sys/uio.h>

#define LIVE "live.zt"
#define CRASHED "crashed.zt"
enum { SECTOR = 512, MAX_STATES = 64, OUTCOMES_PER_POINT = 6 };

struct history {
	struct tmt_buffer original;
	struct tmt_buffer events;
	size_t count; /* of states */
	struct {
		uint64_t state;
		size_t events; /* how many there had been when it was acknowledged */
		bool is_synced;
	} states[MAX_STATES];
};

static void add_state(struct history *history, uint64_t state, bool is_synced)
{
	history->states[history->count].state = state;
	history->states[history->count].events = faults_recorded();
	history->states[history->count++].is_synced = is_synced;
}

static void add_file_state(struct history *history)
{
	uint64_t state;
	MUST(scenario_file_state(LIVE, &state));
	ck_assert_uint_ne(state, history->states[history->count - 1].state);
	add_state(history, state, true);
}

/* Half way through, the daemon is killed and mounted again on what it left. The last step, which
 * appends to a log, gets a mount of its own, so that it writes into a file that was finished.
 * The series with states ends with revert and commit. */
static void record_history(int number, struct history *history)
{
	struct mounted mounted;
	int variant = scenario_choose(number);
	scenario_prepare(LIVE, variant);
	fixture_read_file(LIVE, &history->original);
	MUST(scenario_mount(LIVE, variant, &mounted));
	faults_record(&history->events);
	add_state(history, scenario_tree_state(mounted.tree), true);
	for (size_t step = 0; step < scenario_steps(); step++) {
		bool is_last = step == scenario_steps() - 1;
		if (is_last)
			MUST(tmt_tree_finish(mounted.tree, false, &err));
		if (step == 13 || is_last) {
			scenario_free(&mounted);
			MUST(scenario_mount(LIVE, variant, &mounted));
		}
		MUST(scenario_run_step(mounted.tree, step));
		add_state(history, scenario_tree_state(mounted.tree), scenario_step_syncs(step));
	}
	MUST(tmt_tree_finish(mounted.tree, false, &err));
	add_state(history, history->states[history->count - 1].state, true);
	scenario_free(&mounted);
	if (number & SCENARIO_STATES) {
		MUST(scenario_revert(LIVE, "second"));
		add_file_state(history);
		MUST(scenario_commit(LIVE, "third"));
		add_file_state(history);
	}
	faults_record(NULL);
}

static void apply(int fd, const struct disk_event *event, uint64_t from, uint64_t to)
{
	if (event->kind == EVENT_PUNCH)
		MUST(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)from,
			       (off_t)(to - from)));
	else if (pwrite(fd, event->bytes + (from - event->offset), to - from, (off_t)from) < 0)
		ck_abort_msg("cannot write");
}

static void apply_torn(int fd, const struct disk_event *event, uint64_t *seed)
{
	uint64_t end = event->offset + event->len;
	uint64_t step = tmt_round_up(event->len / 16 + 1, SECTOR);
	for (uint64_t from = event->offset, to; from < end; from = to) {
		to = tmt_min(from / step * step + step, end);
		if (fixture_random(seed) % 3)
			apply(fd, event, from, to);
	}
	if (event->kind != EVENT_PUNCH && (uint64_t)lseek(fd, 0, SEEK_END) < end &&
	    fixture_random(seed) % 2)
		MUST(ftruncate(fd, (off_t)end));
}

/* Writes CRASHED as a crash after `point` events could have left it. `seed` is NULL for a kill. */
static void rebuild(const struct history *history, size_t point, uint64_t *seed)
{
	const struct disk_event *events = TMT_ITEMS(&history->events, struct disk_event);
	size_t synced = point;
	while (seed && synced > 0 && events[synced - 1].kind != EVENT_SYNC)
		synced--;
	/* One unsynced write in `odds` is lost or torn. Few losses expose other bugs than many. */
	uint64_t odds = seed ? 2 + fixture_random(seed) % 3 * 8 : 0;

	fixture_write_file(CRASHED, tmt_buffer_span(&history->original));
	TMT_AUTOCLOSE int fd = open(CRASHED, O_RDWR | O_CLOEXEC);
	for (const struct disk_event *event = events; event < events + point; event++) {
		bool has_returned = event + 1 < events + point;
		bool is_safe = event < events + synced ||
			       (event->kind == EVENT_DURABLE_WRITE && has_returned);
		bool is_whole = is_safe || fixture_random(seed) % odds > 0;
		if (event->kind == EVENT_SYNC || (!is_whole && fixture_random(seed) % 2))
			continue;
		if (event->kind == EVENT_TRUNCATE)
			MUST(ftruncate(fd, (off_t)event->offset));
		else if (is_whole)
			apply(fd, event, event->offset, event->offset + event->len);
		else
			apply_torn(fd, event, seed);
	}
}

/* Whether `state` is the last that was promised before `point`, or one that came after it. */
static bool is_allowed(const struct history *history, size_t point, uint64_t state, bool power_loss)
{
	size_t earliest = 0;
	for (size_t i = 0; i < history->count; i++)
		if (history->states[i].events < point &&
		    (history->states[i].is_synced || !power_loss))
			earliest = i;
	for (size_t i = earliest; i < history->count; i++) {
		if (history->states[i].state == state)
			return true;
		if (history->states[i].events > point)
			break;
	}
	return false;
}

static size_t event_count(const struct history *history)
{
	return TMT_ITEM_COUNT(&history->events, struct disk_event);
}

static void free_history(struct history *history)
{
	tmt_buffer_free(&history->original);
	faults_free_events(&history->events);
}

START_TEST(a_kill_after_any_call_keeps_all_that_was_acknowledged)
{
	TMT_CLEANUP(free_history) struct history history = { 0 };
	record_history(_i, &history);
	ck_assert_uint_gt(event_count(&history), 2 * scenario_steps());
	for (size_t point = 0; point <= event_count(&history); point++) {
		uint64_t state;
		rebuild(&history, point, NULL);
		MUST(scenario_file_state(CRASHED, &state));
		ck_assert_msg(is_allowed(&history, point + 1, state, false), "after call %zu",
			      point);
	}
}

static void assert_can_be_edited(int variant)
{
	struct mounted mounted;
	uint64_t state;
	MUST(scenario_mount(CRASHED, variant, &mounted));
	MUST(scenario_add_one_more(mounted.tree));
	uint64_t expected = scenario_tree_state(mounted.tree);
	/* A crash may have fallen between setting a shape and setting a layout. */
	int finished = tmt_tree_finish(mounted.tree, false, &err);
	ENSURE(finished == 0 || finished == -EDOM, "%s", err.text);
	scenario_free(&mounted);
	MUST(scenario_file_state(CRASHED, &state));
	ck_assert_uint_eq(state, expected);
}

START_TEST(power_loss_keeps_all_that_was_synced)
{
	TMT_CLEANUP(free_history) struct history history = { 0 };
	record_history(_i, &history);
	size_t repairs = 0,
	       outcomes = OUTCOMES_PER_POINT * (getenv("TENSORMOUNT_LONG_TESTS") ? 10 : 1);
	for (size_t point = 1; point <= event_count(&history); point++)
		for (size_t outcome = 0; outcome < outcomes; outcome++) {
			uint64_t seed = point * 1000 + outcome, state;
			rebuild(&history, point, &seed);
			int rc = scenario_file_state(CRASHED, &state);
			if (rc == -EUCLEAN) {
				ck_assert_ptr_nonnull(strstr(err.text, "tensormount repair"));
				MUST(scenario_repair(CRASHED));
				rc = scenario_file_state(CRASHED, &state);
				repairs++;
			}
			ck_assert_msg(rc == 0 && is_allowed(&history, point, state, true),
				      "point %zu, outcome %zu: %s", point, outcome,
				      rc ? err.text : "lost");
			if (outcome == 0)
				assert_can_be_edited(_i & ~SCENARIO_STATES);
		}
	ck_assert_uint_gt(repairs, scenario_steps());
}

START_TEST(a_commit_is_synced_without_being_asked)
{
	struct mounted mounted;
	TMT_CLEANUP(free_history) struct history history = { 0 };
	scenario_prepare(LIVE, 0);
	fixture_read_file(LIVE, &history.original);
	MUST(scenario_mount(LIVE, 0, &mounted));
	faults_record(&history.events);
	MUST(scenario_add_one_more(mounted.tree));
	/* A sync is two events: the data, then the durable manifest. */
	for (size_t committed = faults_recorded(); faults_recorded() < committed + 2;)
		tmt_sleep_ms(10);
	uint64_t expected = scenario_tree_state(mounted.tree), state;
	faults_record(NULL);
	scenario_free(&mounted);
	for (uint64_t outcome = 0, seed = 0; outcome < 20; outcome++) {
		rebuild(&history, event_count(&history), &seed);
		MUST(scenario_file_state(CRASHED, &state));
		ck_assert_uint_eq(state, expected);
	}
}

void add_power_loss_tests(TCase *tests)
{
	bool is_long = getenv("TENSORMOUNT_LONG_TESTS");
	tcase_add_test(tests, a_commit_is_synced_without_being_asked);
	for (int i = 0; i < SCENARIO_STATES + SCENARIO_RECORDS + SCENARIO_VARIANTS; i++) {
		/* Variants 1 and 2 have between them both versions, raw and compressed. */
		bool is_typical = i % SCENARIO_VARIANTS == 1 || i % SCENARIO_VARIANTS == 2;
		if (is_long || is_typical)
			tcase_add_loop_test(tests,
					    a_kill_after_any_call_keeps_all_that_was_acknowledged,
					    i, i + 1);
		if (is_long || (is_typical && i < SCENARIO_VARIANTS) ||
		    i == SCENARIO_STATES + SCENARIO_RECORDS)
			tcase_add_loop_test(tests, power_loss_keeps_all_that_was_synced, i, i + 1);
	}
}
