fuzz_sources = files(
    'adapters.c',
    'arena_guard.c',
    'bundle.c',
    'deltas.c',
    'encodings.c',
    'explore.c',
    'history.c',
    'looking.c',
    'mounted.c',
    'patches.c',
    'quantized.c',
    'records.c',
    'saving.c',
    'targets.c',
    'values.c',
)
fuzz_arguments = []
fuzz_wrapped = ['tmt_arena_alloc', 'tmt_arena_copy']
if libcurl.found() and expat.found()
    fuzz_sources += files('listings.c')
    fuzz_arguments += '-DFUZZ_REMOTE'
    fuzz_wrapped += ['tmt_http_back_off', 'tmt_http_get', 'tmt_read_settings']
    fuzz_wrapped += ['tmt_cache_space_open', 'tmt_runner_free', 'tmt_runner_new', 'tmt_runner_poll']
endif

fuzz_targets = declare_dependency(
    link_whole: static_library(
        'fuzz-targets',
        fuzz_sources,
        c_args: fuzz_arguments,
        dependencies: core.partial_dependency(includes: true, compile_args: true),
    ),
    link_args: '-Wl,--wrap=' + ',--wrap='.join(fuzz_wrapped),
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
