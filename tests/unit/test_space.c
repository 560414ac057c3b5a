#include "fixture.h"
#include "store/space.h"
#include "suites.h"

enum { UNITS = 4096, HELD = 40 };

START_TEST(no_byte_is_handed_out_twice_and_all_comes_back)
{
	struct tmt_space space = { 0 };
	struct tmt_extent held[HELD] = { { 0 } };
	bool in_use[UNITS] = { false };
	uint64_t seed = _i;
	size_t from_holes = 0;
	for (int round = 0; round < 3000; round++) {
		struct tmt_extent *extent = &held[fixture_random(&seed) % HELD];
		memset(in_use + extent->offset, false, extent->capacity);
		tmt_space_release(&space, *extent);

		uint64_t capacity = 1 + fixture_random(&seed) % 20;
		if (tmt_space_take_hole(&space, capacity, extent)) {
			from_holes++;
		} else {
			*extent = (struct tmt_extent){ space.tail, capacity };
			space.tail += capacity;
		}
		ck_assert(space.tail <= UNITS && tmt_all_zero(in_use + extent->offset, capacity));
		memset(in_use + extent->offset, true, capacity);
	}
	for (size_t i = 0; i < HELD; i++)
		tmt_space_release(&space, held[i]);
	ck_assert(from_holes > 1000 && space.tail == 0 && space.hole_count == 0);
}

START_TEST(too_many_holes_lose_only_the_smallest)
{
	struct tmt_space space = { .tail = 1 << 20 };
	struct tmt_extent taken;
	tmt_space_release(&space, (struct tmt_extent){ 0, 50 });
	for (uint64_t i = 1; i < 2 * TMT_SPACE_MAX_HOLES; i++)
		tmt_space_release(&space, (struct tmt_extent){ 100 * i, 1 });
	ck_assert(tmt_space_take_hole(&space, 50, &taken) && taken.offset == 0);
}

void add_space_tests(TCase *tests)
{
	tcase_add_loop_test(tests, no_byte_is_handed_out_twice_and_all_comes_back, 0, 3);
	tcase_add_test(tests, too_many_holes_lose_only_the_smallest);
}
