#include "fixture.h"
#include "suites.h"

static const struct {
	const char *name;
	void (*add)(TCase *tests);
} groups[] = {
	{ "base", add_base_tests },	   { "cbor tree", add_cbor_tree_tests },
	{ "streams", add_stream_tests },   { "stacks", add_stack_tests },
	{ "kernels", add_kernel_tests },   { "type", add_type_spec_tests },
	{ "model", add_model_tests },	   { "paths", add_path_tests },
	{ "space", add_space_tests },	   { "small edits", add_small_edit_tests },
	{ "failures", add_failure_tests }, { "power loss", add_power_loss_tests },
};

int main(void)
{
	Suite *suite = suite_create("core");
	for (size_t i = 0; i < TMT_COUNT(groups); i++) {
		TCase *tests = tcase_create(groups[i].name);
		tcase_set_timeout(tests, 1200);
		tcase_add_unchecked_fixture(tests, fixture_enter_directory,
					    fixture_leave_directory);
		groups[i].add(tests);
		suite_add_tcase(suite, tests);
	}
	SRunner *runner = srunner_create(suite);
	srunner_run_all(runner, CK_ENV);
	int failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
