/* Patches and fills while the Nth call fails, and fills when power is lost. Both write one row of a
 * tensor after another, with a commit for each. */
#include "fixture.h"
#include "scenario.h"
#include "suites.h"

#include <fcntl.h>

#define BASE "base.zt"
#define EDITED "edited.zt"
#define CRASHED "crashed.zt"
enum { ROWS = 5, ROW = 1500, SIZE = 70000 };
enum kind { PATCHES, FILL };

static const struct tmt_permissions permissions = { .mode = 0644 };

static int mount_file(enum kind kind, const char *path, bool writes, struct mounted *out)
{
	struct tmt_options options = tmt_options_default();
	options.access = writes ? TMT_WRITE_OR_FAIL : TMT_READ_ONLY;
	options.verify = !writes;
	options.overlay = kind == PATCHES ? path : NULL;
	*out = (struct mounted){ 0 };
	TMT_TRY(tmt_container_open(kind == PATCHES ? BASE : path, &options, &out->container, &err));
	return tmt_tree_new(out->container, &out->tree, &err);
}

static int open_tensor(struct tmt_tree *tree, int flags, struct tmt_handle **out)
{
	struct tmt_entry entry;
	TMT_TRY(tmt_tree_resolve(tree, "w", &entry));
	return tmt_tree_open(entry.node, flags, out, &err);
}

/* Mounts a container, or an overlay on one, whose tensor is zeros that were never written. */
static void mount_sized(enum kind kind, struct mounted *mounted)
{
	struct tmt_entry entry;
	struct tmt_handle *handle;
	unlink(BASE);
	unlink(EDITED);
	MUST(scenario_mount(kind == PATCHES ? BASE : EDITED, 0, mounted));
	MUST(tmt_tree_create((struct tmt_place){ tmt_tree_root(mounted->tree), "w" }, permissions,
			     O_WRONLY, &entry, &handle, &err));
	MUST(tmt_tree_truncate(entry.node, handle, SIZE, &err));
	MUST(tmt_handle_sync(handle, &err));
	MUST(tmt_handle_release(handle));
	if (kind == FILL)
		return;
	MUST(tmt_tree_finish(mounted->tree, false, &err));
	scenario_free(mounted);
	MUST(mount_file(kind, EDITED, true, mounted));
}

static int write_row(struct tmt_handle *handle, size_t row)
{
	char bytes[ROW];
	memset(bytes, (int)row + 1, ROW);
	TMT_TRY(tmt_handle_write(handle, (struct tmt_span){ bytes, ROW }, row * ROW, &err));
	return tmt_handle_flush(handle, &err);
}

/* Checks that the file has the first `rows`, and of the later ones at most bytes in their places.
 */
static void assert_has_rows(enum kind kind, const char *path, size_t rows)
{
	struct mounted mounted;
	struct tmt_handle *handle;
	TMT_READ_RESULT(read);
	MUST(mount_file(kind, path, false, &mounted));
	MUST(open_tensor(mounted.tree, O_RDONLY, &handle));
	MUST(tmt_handle_read(handle, SIZE + 1, 0, &read, &err));
	MUST(tmt_read_result_to_memory(&read, &err));
	ck_assert_uint_eq(read.slices[0].len, SIZE);
	const char *bytes = read.slices[0].bytes;
	for (size_t i = 0; i < SIZE; i++) {
		bool is_written = bytes[i] == (char)(i / ROW + 1), is_due = i / ROW < rows;
		ENSURE(is_due ? is_written : !bytes[i] || (is_written && kind == FILL),
		       "byte %zu, after %zu rows", i, rows);
	}
	tmt_read_result_release(&read);
	scenario_free(&mounted);
}

static bool try_failure(enum kind kind, enum fault_kind fault, unsigned nth)
{
	struct mounted mounted;
	struct tmt_handle *handle;
	size_t rows = 0;
	mount_sized(kind, &mounted);
	MUST(open_tensor(mounted.tree, O_RDWR, &handle));
	faults_arm(fault, nth, false);
	while (rows < ROWS && write_row(handle, rows) == 0)
		rows++;
	tmt_handle_release(handle);
	faults_disarm();
	ck_assert(rows == ROWS || faults_fired());
	tmt_tree_finish(mounted.tree, false, &err);
	scenario_free(&mounted);
	assert_has_rows(kind, EDITED, rows);
	return faults_fired();
}

START_TEST(a_failure_loses_no_row_that_was_committed)
{
	unsigned failures = 0;
	for (enum fault_kind fault = 0; fault < FAULT_KINDS; fault++)
		for (unsigned nth = 1; try_failure(_i, fault, nth); nth++)
			failures++;
	ck_assert_uint_gt(failures, 10 * ROWS);
}

/* The worst loss: since the last sync, only what lies from `slots` on has reached the disk. */
static void lose_power(struct tmt_span original, const struct disk_event *events, size_t count,
		       uint64_t slots)
{
	size_t synced = count;
	while (synced > 0 && events[synced - 1].kind != EVENT_SYNC)
		synced--;
	fixture_write_file(CRASHED, original);
	TMT_AUTOCLOSE int fd = open(CRASHED, O_RDWR | O_CLOEXEC);
	TMT_FOR_EACH(event, events, count) {
		if (event->kind == EVENT_SYNC ||
		    (event >= events + synced && event->offset < slots))
			continue;
		off_t at = (off_t)event->offset;
		if (event->kind == EVENT_TRUNCATE)
			MUST(ftruncate(fd, at));
		else if (event->kind == EVENT_PUNCH)
			MUST(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at,
				       (off_t)event->len));
		else
			ck_assert_int_eq(pwrite(fd, event->bytes, event->len, at), event->len);
	}
}

START_TEST(power_loss_during_a_fill_keeps_the_synced_rows)
{
	struct mounted mounted;
	struct tmt_handle *handle;
	TMT_BUFFER(original);
	TMT_CLEANUP(faults_free_events) struct tmt_buffer events = { 0 };
	size_t synced_rows = (size_t)_i, synced_at = 0;
	mount_sized(FILL, &mounted);
	fixture_read_file(EDITED, &original);
	MUST(open_tensor(mounted.tree, O_RDWR, &handle));
	faults_record(&events);
	for (size_t row = 0; row < ROWS; row++) {
		MUST(write_row(handle, row));
		if (row + 1 != synced_rows)
			continue;
		MUST(tmt_handle_sync(handle, &err));
		synced_at = faults_recorded();
	}
	MUST(tmt_handle_release(handle));
	faults_record(NULL);
	scenario_free(&mounted);

	for (size_t count = synced_at; count <= TMT_ITEM_COUNT(&events, struct disk_event);
	     count++) {
		uint64_t state;
		lose_power(tmt_buffer_span(&original), TMT_ITEMS(&events, struct disk_event), count,
			   TMT_MIB);
		if (scenario_file_state(CRASHED, &state) == -EUCLEAN)
			MUST(scenario_repair(CRASHED));
		assert_has_rows(FILL, CRASHED, synced_rows);
	}
}

void add_small_edit_tests(TCase *tests)
{
	tcase_add_loop_test(tests, a_failure_loses_no_row_that_was_committed, PATCHES, FILL + 1);
	tcase_add_loop_test(tests, power_loss_during_a_fill_keeps_the_synced_rows, 1, ROWS);
}
