core_sources = files(
    run_command('find', '.', '-mindepth', '2', '-maxdepth', '2', '-name', '*.c', check: true).stdout().split(),
)

hdf5_helper_sources = files(
    'format/hdf5_helper/list.c',
    'format/hdf5_helper/main.c',
    'format/hdf5_helper/types.c',
)

xxhash = dependency('libxxhash', version: '>=0.8')
core_dependencies = [
    cc.find_library('m'),
    dependency('libzstd', version: '>=1.4'),
    dependency('nettle'),
    dependency('threads'),
    dependency('yajl', version: '>=2'),
    dependency('zlib'),
    xxhash,
]

# Picks the widest vector instructions at run time, where the library was built with it.
core_arguments = []
if cc.has_header('xxh_x86dispatch.h') and cc.has_function(
    'XXH3_64bits_update_dispatch',
    dependencies: xxhash,
)
    core_arguments += '-DHAVE_XXH_DISPATCH'
endif

core = declare_dependency(
    link_with: static_library(
        'core',
        core_sources,
        c_args: core_arguments,
        dependencies: core_dependencies,
    ),
    include_directories: '.',
    dependencies: core_dependencies,
)
