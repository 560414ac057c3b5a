fuzz_targets = declare_dependency(
    link_whole: static_library(
        'fuzz-targets',
        files('arena_guard.c', 'bundle.c', 'encodings.c', 'explore.c', 'targets.c', 'values.c'),
        dependencies: core.partial_dependency(includes: true, compile_args: true),
    ),
    link_args: ['-Wl,--wrap=tmt_arena_alloc', '-Wl,--wrap=tmt_arena_copy'],
    dependencies: core,
)

executable('replay', 'replay.c', dependencies: fuzz_targets)

# run.sh builds this one.
if cc.get_id() == 'clang'
    executable(
        'fuzz',
        dependencies: fuzz_targets,
        link_args: '-fsanitize=fuzzer',
        build_by_default: false,
    )
endif
