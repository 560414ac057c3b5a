#pragma once

#include <check.h>

/* Each adds the tests of one file. */
void add_base_tests(TCase *tests);
void add_cbor_tree_tests(TCase *tests);
void add_stream_tests(TCase *tests);
void add_stack_tests(TCase *tests);
void add_kernel_tests(TCase *tests);
void add_type_spec_tests(TCase *tests);
void add_model_tests(TCase *tests);
void add_path_tests(TCase *tests);
void add_space_tests(TCase *tests);
void add_small_edit_tests(TCase *tests);
void add_failure_tests(TCase *tests);
void add_power_loss_tests(TCase *tests);
