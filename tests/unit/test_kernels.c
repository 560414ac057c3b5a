/* The dequantizing loops that this processor runs give the bits of the portable ones. */
#include "stream/numeric/kernels.h"
#include "stream/numeric/numbers.h"

/* After those, since their parameters would shadow its `err`. */
#include "fixture.h"
#include "suites.h"

enum { MOST = 300, ROUNDS = 3000 };

struct round {
	uint8_t bytes[4 * MOST + TMT_KERNEL_SLACK];
	float table[256], scales[MOST], zeros[MOST];
	uint32_t groups[MOST];
	uint64_t first, count, bits, shift, length, flags;
};

static void draw(struct round *round, uint64_t *state)
{
	TMT_FOR_ARRAY(byte, round->bytes)
		*byte = (uint8_t)fixture_random(state);
	for (size_t i = 0; i < MOST; i++) {
		round->scales[i] = (float)(fixture_random(state) % 100000) / 777;
		round->zeros[i] = (float)(fixture_random(state) % 16);
		round->groups[i] = (uint32_t)(fixture_random(state) % MOST);
	}
	tmt_number_table(tmt_number_type_named("f8_e4m3fn"), round->table);
	round->first = fixture_random(state) % 20;
	round->count = fixture_random(state) % MOST;
	round->bits = 1 + fixture_random(state) % 8;
	round->shift = fixture_random(state) % (33 - round->bits);
	round->length = 1 + fixture_random(state) % 40;
	round->flags = fixture_random(state) % 8;
}

static void compute(const struct tmt_kernels *kernels, const struct round *round,
		    float out[static 7][MOST])
{
	struct tmt_fields fields = { round->table, (unsigned)round->bits,
				     round->bits == 4 && round->flags & 1 };
	const float *zeros = round->flags & 2 ? round->zeros : NULL;
	kernels->look_up_stream(fields, round->bytes, round->first, round->count, out[0]);
	kernels->look_up_words(fields, round->bytes, (unsigned)round->shift, round->count, out[1]);
	for (size_t i = 2; i < 5; i++)
		kernels->look_up_e4m3(round->table, round->bytes + i, round->count, out[i]);
	kernels->scale_runs(out[3], round->count,
			    (struct tmt_scale_runs){ round->scales, zeros, round->length,
						     round->first % round->length });
	kernels->scale_each(out[4], round->count, round->scales, zeros,
			    round->flags & 4 ? round->groups : NULL);
	float any[MOST];
	memcpy(any, round->bytes, sizeof(any));
	kernels->round_to_bf16(round->flags & 1 ? any : out[3], round->count, out[5]);
	kernels->round_to_f16(round->flags & 1 ? any : out[3], round->count, out[6]);
}

START_TEST(vector_loops_equal_portable_ones)
{
	uint64_t state = 1;
	for (unsigned i = 0; i < ROUNDS; i++) {
		struct round round;
		union {
			float values[7][MOST];
			uint32_t bits[7][MOST];
		} best = { 0 }, portable = { 0 };
		draw(&round, &state);
		compute(tmt_best_kernels(), &round, best.values);
		compute(&tmt_portable_kernels, &round, portable.values);
		ENSURE(memcmp(best.bits, portable.bits, sizeof(best.bits)) == 0, "round %u differs",
		       i);
	}
}
END_TEST

void add_kernel_tests(TCase *tests)
{
	tcase_add_test(tests, vector_loops_equal_portable_ones);
}
