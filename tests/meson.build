# core/faults.c stands between core and these, to record them or make them fail.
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
    'test-core',
    files(
        'core/faults.c',
        'core/fixture.c',
        'core/main.c',
        'core/scenario.c',
        'core/test_base.c',
        'core/test_failures.c',
        'core/test_power_loss.c',
        'core/test_space.c',
        'core/test_stacks.c',
        'core/test_streams.c',
        'core/test_typing.c',
    ),
    dependencies: [core, dependency('check')],
    link_args: wrap_arguments,
)
test('core', test_core, timeout: 900)

subdir('fuzz')
