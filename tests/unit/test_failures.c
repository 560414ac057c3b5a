/* Fails the Nth write, sync or allocation, for every N. Whatever fails must change nothing,
 * whatever succeeds must be in the file, and the file's first bytes must stay as they were. */
#include "faults.h"
#include "fixture.h"
#include "scenario.h"
#include "store/compact.h"
#include "suites.h"

#include <fcntl.h>

#define PATH "failing.zt"
enum { MAX_STEPS = 64 };

struct reference {
	struct tmt_buffer original;
	uint64_t states[MAX_STEPS + 1]; /* before each step, and after the last */
};

static void make_reference(int variant, struct reference *reference)
{
	struct mounted mounted;
	scenario_prepare(PATH, variant);
	fixture_read_file(PATH, &reference->original);
	MUST(scenario_mount(PATH, variant, &mounted));
	reference->states[0] = scenario_tree_state(mounted.tree);
	for (size_t step = 0; step < scenario_steps(); step++) {
		MUST(scenario_run_step(mounted.tree, step));
		reference->states[step + 1] = scenario_tree_state(mounted.tree);
	}
	scenario_free(&mounted);
}

static void assert_file_is(const struct reference *reference, uint64_t state, bool may_need_repair)
{
	uint64_t found;
	int rc = scenario_file_state(PATH, &found);
	if (rc == -EUCLEAN && may_need_repair) {
		MUST(scenario_repair(PATH));
		rc = scenario_file_state(PATH, &found);
	}
	MUST(rc);
	ck_assert_uint_eq(found, state);

	char start[32 * TMT_KIB];
	TMT_AUTOCLOSE int fd = open(PATH, O_RDONLY | O_CLOEXEC);
	ck_assert_int_eq(read(fd, start, reference->original.len), reference->original.len);
	ck_assert_mem_eq(start, reference->original.bytes, reference->original.len);
}

/* Runs the scenario while the Nth call fails. Returns false if it makes fewer calls than that. */
static bool try_failure(const struct reference *reference, int variant, enum fault_kind kind,
			unsigned nth, bool onwards)
{
	struct mounted mounted;
	fixture_write_file(PATH, tmt_buffer_span(&reference->original));
	faults_arm(kind, nth, onwards);
	if (scenario_mount(PATH, variant, &mounted) < 0) {
		faults_disarm();
		assert_file_is(reference, reference->states[0], false);
		return true;
	}
	size_t done = 0;
	while (done < scenario_steps() && !faults_fired() &&
	       scenario_run_step(mounted.tree, done) == 0)
		done++;
	ENSURE(done == scenario_steps() || faults_fired(), "step %zu: %s", done, err.text);
	uint64_t state = reference->states[done];
	ENSURE(scenario_tree_state(mounted.tree) == state, "call %u, step %zu", nth, done);

	/* Further edits must work, but not after a failed sync, which may have lost data. */
	if (faults_fired()) {
		int rc = scenario_add_one_more(mounted.tree);
		ENSURE(onwards || (rc < 0) == faults_hit_a_sync(), "after call %u: %s", nth,
		       err.text);
		if (rc == 0)
			state = scenario_tree_state(mounted.tree);
	}
	tmt_tree_finish(mounted.tree, false, &err);
	faults_disarm();
	scenario_free(&mounted);
	/* A torn 1.2 trailer cannot be undone while every write fails. */
	assert_file_is(reference, state, onwards && variant & 2);
	return faults_fired();
}

static unsigned try_every_failure(int number, enum fault_kind kind, bool onwards)
{
	int variant = scenario_choose(number);
	struct reference reference = { 0 };
	make_reference(variant, &reference);
	unsigned nth = 1;
	while (try_failure(&reference, variant, kind, nth, onwards))
		nth++;
	tmt_buffer_free(&reference.original);
	return nth - 1;
}

START_TEST(one_write_fails)
{
	ck_assert_uint_gt(try_every_failure(_i, FAULT_WRITE, false), 2 * scenario_steps());
}

START_TEST(every_write_fails_from_some_point_on)
{
	ck_assert_uint_gt(try_every_failure(_i, FAULT_WRITE, true), 2 * scenario_steps());
}

START_TEST(one_sync_fails)
{
	ck_assert_uint_gt(try_every_failure(_i, FAULT_SYNC, false), 10);
}

START_TEST(one_allocation_fails)
{
	ck_assert_uint_gt(try_every_failure(_i, FAULT_ALLOCATION, false), 10 * scenario_steps());
}

static int compact(int variant)
{
	struct mounted mounted;
	uint64_t size;
	TMT_TRY(scenario_mount(PATH, variant, &mounted));
	struct tmt_container *container = mounted.container;
	int rc = tmt_compact(container->runtime, container->source, container->model, &size, &err);
	scenario_free(&mounted);
	return rc;
}

/* Leaves the file after a few steps, with named states; if `torn`, with bytes behind its footer. */
static void make_edited_file(int variant, bool torn, struct tmt_buffer *bytes, uint64_t *state)
{
	struct mounted mounted;
	scenario_choose(SCENARIO_STATES);
	scenario_prepare(PATH, variant);
	MUST(scenario_mount(PATH, variant, &mounted));
	for (size_t step = 0; step < 11; step++)
		MUST(scenario_run_step(mounted.tree, step));
	*state = scenario_tree_state(mounted.tree);
	MUST(tmt_tree_finish(mounted.tree, false, &err));
	scenario_free(&mounted);
	fixture_read_file(PATH, bytes);
	if (torn)
		fixture_add_data(bytes, 5000, 1);
}

START_TEST(compact_and_repair_finish_or_change_nothing)
{
	int variant = _i % SCENARIO_VARIANTS;
	bool repairs = _i >= SCENARIO_VARIANTS;
	uint64_t state, found;
	TMT_BUFFER(before);
	make_edited_file(variant, repairs, &before, &state);
	for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++)
		for (unsigned nth = 1, fired = true; fired; nth++) {
			TMT_BUFFER(after);
			fixture_write_file(PATH, tmt_buffer_span(&before));
			unlink(PATH ".cut");
			faults_arm(kind, nth, false);
			int rc = repairs ? scenario_repair(PATH) : compact(variant);
			faults_disarm();
			fired = faults_fired();
			fixture_read_file(PATH, &after);
			if (rc < 0 && fired &&
			    tmt_span_equal(tmt_buffer_span(&after), tmt_buffer_span(&before)))
				continue;
			ck_assert_uint_lt(after.len, before.len);
			MUST(scenario_file_state(PATH, &found));
			ck_assert_uint_eq(found, state);
		}
}

static int revert(int variant)
{
	return scenario_revert(PATH, "first");
}

static int commit(int variant)
{
	return scenario_commit(PATH, "third");
}

/* A command may fail after its commit, as in the sync, but never leaves a third state. */
static void try_every_failure_of(int (*command)(int variant), int variant)
{
	uint64_t old_state, new_state, found;
	TMT_BUFFER(before);
	make_edited_file(variant, false, &before, &old_state);
	MUST(command(variant));
	MUST(scenario_file_state(PATH, &new_state));
	ck_assert_uint_ne(old_state, new_state);
	for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++)
		for (unsigned nth = 1, fired = true; fired; nth++) {
			fixture_write_file(PATH, tmt_buffer_span(&before));
			faults_arm(kind, nth, false);
			int rc = command(variant);
			faults_disarm();
			fired = faults_fired();
			ck_assert_msg(fired || rc == 0, "%s", err.text);
			MUST(scenario_file_state(PATH, &found));
			ck_assert_msg(found == new_state || (rc < 0 && found == old_state),
				      "fault %u of kind %d gave %d", nth, kind, rc);
		}
}

START_TEST(revert_finishes_or_changes_nothing)
{
	try_every_failure_of(revert, _i);
}

START_TEST(commit_finishes_with_its_name_or_changes_nothing)
{
	try_every_failure_of(commit, _i);
}

void add_failure_tests(TCase *tests)
{
	/* Variants 1 and 2 have between them both versions, raw and compressed. */
	bool is_long = getenv("TENSORMOUNT_LONG_TESTS");
	int first = is_long ? 0 : 1, end = is_long ? SCENARIO_VARIANTS : 3;
	tcase_add_loop_test(tests, one_write_fails, 0, SCENARIO_VARIANTS);
	tcase_add_loop_test(tests, every_write_fails_from_some_point_on, first, end);
	tcase_add_loop_test(tests, one_sync_fails, 0, SCENARIO_VARIANTS);
	/* A short run fails each allocation in one variant of each series only. */
	tcase_add_loop_test(tests, one_allocation_fails, is_long ? first : end - 1, end);
	/* The series with states. */
	first += SCENARIO_STATES;
	end += SCENARIO_STATES;
	tcase_add_loop_test(tests, one_write_fails, first, end);
	tcase_add_loop_test(tests, every_write_fails_from_some_point_on, first, end);
	tcase_add_loop_test(tests, one_sync_fails, first, end);
	tcase_add_loop_test(tests, one_allocation_fails, first, is_long ? end : first + 1);
	tcase_add_loop_test(tests, commit_finishes_with_its_name_or_changes_nothing, 0,
			    SCENARIO_VARIANTS);
	tcase_add_loop_test(tests, revert_finishes_or_changes_nothing, 0, SCENARIO_VARIANTS);
	tcase_add_loop_test(tests, compact_and_repair_finish_or_change_nothing, 0,
			    2 * SCENARIO_VARIANTS);
	first = SCENARIO_RECORDS + (is_long ? 0 : 2);
	end = SCENARIO_RECORDS + (is_long ? SCENARIO_VARIANTS : 3);
	tcase_add_loop_test(tests, one_write_fails, SCENARIO_RECORDS, SCENARIO_RECORDS + 1);
	tcase_add_loop_test(tests, every_write_fails_from_some_point_on, first, end);
	tcase_add_loop_test(tests, one_sync_fails, first, end);
	tcase_add_loop_test(tests, one_allocation_fails, first, end);
}
