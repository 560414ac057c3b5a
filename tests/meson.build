# unit/faults.c stands between core and these, to record them or make them fail.
wrapped = [
    'aligned_alloc',
    'calloc',
    'fallocate64',
    'fdatasync',
    'fsync',
    'ftruncate64',
    'malloc',
    'pwritev64v2',
    'realloc',
    'strdup',
    'tsearch',
]
wrap_arguments = []
foreach name : wrapped
    wrap_arguments += '-Wl,--wrap=' + name
endforeach

test_core = executable(
    'test-unit',
    files(
        'unit/faults.c',
        'unit/fixture.c',
        'unit/main.c',
        'unit/scenario.c',
        'unit/test_base.c',
        'unit/test_cbor_tree.c',
        'unit/test_failures.c',
        'unit/test_kernels.c',
        'unit/test_model.c',
        'unit/test_paths.c',
        'unit/test_power_loss.c',
        'unit/test_small_edits.c',
        'unit/test_space.c',
        'unit/test_stacks.c',
        'unit/test_streams.c',
        'unit/test_type_spec.c',
    ),
    dependencies: [core, dependency('check')],
    link_args: wrap_arguments,
)
test('core', test_core, timeout: 900)

subdir('fuzz')
