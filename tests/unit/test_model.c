/* The live model, its snapshots, and transactions in a container, all without a tree. */
#include "base/lock_order.h"
#include "fixture.h"
#include "model/live_model.h"
#include "open/container.h"
#include "suites.h"

#include <signal.h>
#include <stdio.h>

#define ONE_ATTRIBUTE(digit) TMT_SPAN("\xa1\x61k" digit)

/* A u8 tensor of `size` bytes, which are never read. */
static struct tmt_tensor *tensor_named(const char *name, uint64_t size, uint64_t position)
{
	struct tmt_part part = tmt_part_empty(NULL);
	part.size = size;
	struct tmt_tensor *flat = tmt_tensor_of_part(&part, NULL);
	ck_assert(flat);
	flat->key = flat->name = tmt_span_of(name);
	flat->position = position;
	struct tmt_tensor *named = tmt_tensor_copy(flat);
	ck_assert(named);
	tmt_tensor_unref(flat);
	return named;
}

/* A model as a format would make it, with a tensor for each letter. */
static struct tmt_model *model_of(const char *letters)
{
	struct tmt_model *model = tmt_model_new();
	for (; *letters; letters++) {
		struct tmt_tensor tensor = { .key = { letters, 1 }, .layout = TMT_DENSE };
		MUST(tmt_model_make_parts(model, &tensor, 1, &err));
		tensor.parts->size = 10;
		MUST(tmt_model_add(model, &tensor, &err));
	}
	model->attributes = ONE_ATTRIBUTE("\x01");
	return model;
}

static void assert_names(const struct tmt_model *model, const char *wanted)
{
	TMT_BUFFER(names);
	for (size_t i = 0; i < tmt_model_count(model); i++)
		tmt_buffer_add_span(&names, tmt_model_at(model, i)->name);
	ck_assert_str_eq(tmt_buffer_string(&names), wanted);
}

/* Drops the caller's reference to `after`. */
static void apply(struct tmt_live_model *live, const struct tmt_tensor *before,
		  const struct tmt_tensor *after)
{
	TMT_TRANSACTION(transaction);
	MUST(tmt_transaction_add(&transaction, (struct tmt_change){ before, after }, &err));
	tmt_tensor_unref(after);
	tmt_live_model_apply(live, &transaction);
}

#define LIVE_MODEL(name, opened, letters)                                                          \
	TMT_AUTOMODEL struct tmt_model *(opened) = model_of(letters);                              \
	TMT_CLEANUP(tmt_live_model_free) struct tmt_live_model name = { 0 };                       \
	MUST(tmt_live_model_init(&(name), (opened), &err))

START_TEST(an_unchanged_model_is_its_own_snapshot)
{
	LIVE_MODEL(live, opened, "abc");
	TMT_AUTOMODEL struct tmt_model *snapshot = tmt_live_model_snapshot(&live);
	ck_assert_ptr_eq(snapshot, opened);
	ck_assert(live.tensor_count == 3 && live.total_size == 30);
}

START_TEST(a_replacement_keeps_its_place_and_a_new_tensor_comes_last)
{
	LIVE_MODEL(live, opened, "abc");
	apply(&live, NULL, tensor_named("z", 1, 100));
	apply(&live, tmt_model_at(opened, 0), tensor_named("x", 5, 0));
	apply(&live, tmt_model_at(opened, 1), NULL);
	TMT_AUTOMODEL struct tmt_model *snapshot = tmt_live_model_snapshot(&live);
	assert_names(snapshot, "xcz");
	assert_names(opened, "abc");
	ck_assert(live.tensor_count == 3 && live.total_size == 16);
}

START_TEST(a_snapshot_outlasts_what_it_shows)
{
	LIVE_MODEL(live, opened, "");
	const struct tmt_tensor *added = tensor_named("n", 7, 1);
	apply(&live, NULL, added);
	TMT_AUTOMODEL struct tmt_model *before = tmt_live_model_snapshot(&live);
	apply(&live, added, NULL);
	TMT_TRANSACTION(transaction);
	MUST(tmt_transaction_set_attributes(&transaction, ONE_ATTRIBUTE("\x02"), &err));
	tmt_live_model_apply(&live, &transaction);

	TMT_AUTOMODEL struct tmt_model *after = tmt_live_model_snapshot(&live);
	assert_names(before, "n");
	assert_names(after, "");
	ck_assert(tmt_span_equal(before->attributes, ONE_ATTRIBUTE("\x01")));
	ck_assert(tmt_span_equal(after->attributes, ONE_ATTRIBUTE("\x02")));
	assert_span_is(tmt_live_attributes_get(&live.attributes, TMT_SPAN("k")), "\\x02");
}

START_TEST(random_transactions_agree_with_an_array)
{
	enum { SLOTS = 26 };
	static const char letters[] = "abcdefghijklmnopqrstuvwxyz";
	LIVE_MODEL(live, opened, letters);
	const struct tmt_tensor *slots[SLOTS];
	for (size_t i = 0; i < SLOTS; i++)
		slots[i] = tmt_model_at(opened, i);
	for (uint64_t round = 0, seed = _i; round < 300; round++) {
		size_t at = fixture_random(&seed) % SLOTS;
		const struct tmt_tensor *before = slots[at];
		const char name[] = { (char)('A' + fixture_random(&seed) % 26), 0 };
		slots[at] = fixture_random(&seed) % 3 ? tensor_named(name, round, at) : NULL;
		apply(&live, before, slots[at]);

		TMT_BUFFER(names);
		uint64_t size = 0;
		for (size_t i = 0; i < SLOTS; i++) {
			tmt_buffer_add_span(&names, slots[i] ? slots[i]->name : TMT_NO_SPAN);
			size += slots[i] ? tmt_tensor_size(slots[i]) : 0;
		}
		TMT_AUTOMODEL struct tmt_model *snapshot = tmt_live_model_snapshot(&live);
		assert_names(snapshot, tmt_buffer_string(&names));
		ck_assert(live.total_size == size);
	}
}

/* Opens a container, or with `variant` 1 an overlay on an empty one. */
static struct tmt_container *open_container(int variant, bool is_writable)
{
	struct tmt_options options = tmt_options_default();
	struct tmt_container *container;
	options.access = is_writable ? TMT_WRITE_OR_FAIL : TMT_READ_ONLY;
	options.create = is_writable && variant == 0;
	options.overlay = variant == 1 ? "edits.zt" : NULL;
	MUST(tmt_container_open("model.zt", &options, &container, &err));
	return container;
}

static int commit_empty_tensors(struct tmt_container *container, const char *letters,
				struct tmt_span attributes)
{
	TMT_TRANSACTION(transaction);
	for (; *letters; letters++) {
		struct tmt_tensor *tensor = tensor_named((char[]){ *letters, 0 }, 0, 0);
		tensor->parts->source = container->source;
		tensor->parts->offset = 4096;
		MUST(tmt_transaction_add(&transaction, (struct tmt_change){ NULL, tensor }, &err));
		tmt_tensor_unref(tensor);
	}
	MUST(tmt_transaction_set_attributes(&transaction, attributes, &err));
	return tmt_container_commit(container, &transaction, &err);
}

START_TEST(a_container_stores_all_of_a_transaction_or_none)
{
	unlink("model.zt");
	tmt_container_free(open_container(0, true));
	TMT_AUTOCONTAINER struct tmt_container *writer = open_container(_i, true);
	MUST(commit_empty_tensors(writer, "ab", ONE_ATTRIBUTE("\x01")));
	ck_assert_int_eq(commit_empty_tensors(writer, "ca", ONE_ATTRIBUTE("\x02")), -EEXIST);
	ck_assert(tmt_container_has(writer, TMT_SPAN("a")));
	ck_assert(!tmt_container_has(writer, TMT_SPAN("c")));

	TMT_AUTOCONTAINER struct tmt_container *reader = open_container(_i, false);
	assert_names(reader->model, "ab");
	ck_assert(tmt_span_equal(reader->model->attributes, ONE_ATTRIBUTE("\x01")));
}

START_TEST(locks_out_of_order_are_caught)
{
	ck_assert(freopen("/dev/null", "w", stderr));
	TMT_LOCK_RANK(TMT_RANK_TREE);
	TMT_LOCK_RANK(TMT_RANK_STORE);
}

void add_model_tests(TCase *tests)
{
	tcase_add_test(tests, an_unchanged_model_is_its_own_snapshot);
	tcase_add_test(tests, a_replacement_keeps_its_place_and_a_new_tensor_comes_last);
	tcase_add_test(tests, a_snapshot_outlasts_what_it_shows);
	tcase_add_loop_test(tests, random_transactions_agree_with_an_array, 0, 3);
	tcase_add_loop_test(tests, a_container_stores_all_of_a_transaction_or_none, 0, 2);
	tcase_add_test_raise_signal(tests, locks_out_of_order_are_caught, SIGABRT);
}
