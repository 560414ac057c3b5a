/* The rules that make paths of names. */
#include "fixture.h"
#include "model/paths.h"
#include "suites.h"

#include <fnmatch.h>

#define HASH "~[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

static const struct {
	bool split_dots;
	const char *names[3], *paths[3]; /* the latter are patterns */
} cases[] = {
	{ false, { "a.b", "/c//d/" }, { "a.b", "c/d" } },
	{ true, { "a.b", "a/c.d" }, { "a/b", "a/c/d" } },
	{ false, { "../x", "a\nb", "100%" }, { "%2E%2E/x", "a%0Ab", "100%" } },
	{ false, { ".as", ".meta/x", "d/.as" }, { ".as" HASH, ".meta" HASH "/x", "d/.as" } },
	/* The plain name goes to a directory, then to a name that needed no cleaning. */
	{ false, { "w", "w/x" }, { "w" HASH, "w/x" } },
	{ false, { "/w", "w", "" }, { "w" HASH, "w", HASH } },
};

static struct tmt_model *model_with(const char *const *names, size_t count)
{
	struct tmt_model *model = tmt_model_new();
	for (size_t i = 0; i < count && names[i]; i++) {
		struct tmt_tensor tensor = { .key = tmt_span_of(names[i]) };
		MUST(tmt_model_make_parts(model, &tensor, 1, &err));
		tensor.parts->name = TMT_DATA;
		MUST(tmt_model_add(model, &tensor, &err));
	}
	return model;
}

START_TEST(names_get_the_paths_of_the_manual)
{
	TMT_AUTOMODEL struct tmt_model *model = model_with(cases[_i].names, 3);
	MUST(tmt_paths_assign(model, cases[_i].split_dots, "test", &err));
	for (size_t i = 0; i < tmt_model_count(model); i++) {
		const char *path = TMT_SHOW(tmt_model_at(model, i)->path);
		ck_assert_msg(fnmatch(cases[_i].paths[i], path, 0) == 0, "%s", path);
	}
}

START_TEST(a_repeated_name_gets_paths_that_all_differ)
{
	const char *names[100];
	for (size_t i = 0; i < TMT_COUNT(names); i++)
		names[i] = "w";
	TMT_AUTOMODEL struct tmt_model *model = model_with(names, TMT_COUNT(names));
	MUST(tmt_paths_assign(model, false, "test", &err));
	for (size_t i = 0; i < TMT_COUNT(names); i++)
		for (size_t j = 0; j < i; j++)
			ck_assert(!tmt_span_equal(tmt_model_at(model, i)->path,
						  tmt_model_at(model, j)->path));
}

void add_path_tests(TCase *tests)
{
	tcase_add_loop_test(tests, names_get_the_paths_of_the_manual, 0, TMT_COUNT(cases));
	tcase_add_test(tests, a_repeated_name_gets_paths_that_all_differ);
}
