# These two are loaded when a URL needs them, so only their headers are used here.
libcurl = dependency('libcurl', version: '>=7.75', required: get_option('remote'))
expat = dependency('expat', required: get_option('remote'))
if libcurl.found() and expat.found()
    core_sources += files(
        'aws_settings.c',
        'cache_space.c',
        'disk_cache.c',
        'environment.c',
        'fetcher.c',
        'http.c',
        'libraries.c',
        'object.c',
        'pin.c',
        'readahead.c',
        'remote.c',
        'service.c',
        'service_hub.c',
        'service_s3.c',
        'service_web.c',
        'version.c',
        'xml.c',
    )
    core_dependencies += [
        cc.find_library('dl', required: false),
        expat.partial_dependency(compile_args: true),
        libcurl.partial_dependency(compile_args: true),
    ]
else
    core_sources += files('absent.c')
endif
