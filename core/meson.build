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

# These two are loaded when a URL needs them, so only their headers are used here.
libcurl = dependency('libcurl', version: '>=7.75', required: get_option('remote'))
expat = dependency('expat', required: get_option('remote'))
if libcurl.found() and expat.found()
    core_sources += files(
        'source/remote/aws_settings.c',
        'source/remote/cache_space.c',
        'source/remote/disk_cache.c',
        'source/remote/environment.c',
        'source/remote/fetcher.c',
        'source/remote/http.c',
        'source/remote/libraries.c',
        'source/remote/object.c',
        'source/remote/pin.c',
        'source/remote/readahead.c',
        'source/remote/remote.c',
        'source/remote/service.c',
        'source/remote/service_hub.c',
        'source/remote/service_s3.c',
        'source/remote/service_web.c',
        'source/remote/version.c',
        'source/remote/xml.c',
    )
    core_dependencies += [
        cc.find_library('dl', required: false),
        expat.partial_dependency(compile_args: true),
        libcurl.partial_dependency(compile_args: true),
    ]
else
    core_sources += files('source/remote/absent.c')
endif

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
