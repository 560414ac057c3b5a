# libcurl is loaded when a URL needs it (see http/libcurl.h), so only its headers are used here.
libcurl = dependency('libcurl', version: '>=7.78', required: get_option('remote'))
expat = dependency('expat', required: get_option('remote'))
if libcurl.found() and expat.found()
    core_sources += files(
        'cache/cache_space.c',
        'cache/disk_cache.c',
        'cache/fetcher.c',
        'cache/readahead.c',
        'http/http.c',
        'http/libcurl.c',
        'http/reply.c',
        'http/url_parts.c',
        'http/version.c',
        'hub/hub.c',
        'hub/local_cache.c',
        'hub/location.c',
        'object.c',
        'pin.c',
        'remote.c',
        's3/aws_file.c',
        's3/aws_keys.c',
        's3/aws_settings.c',
        's3/runner.c',
        's3/s3.c',
        's3/sigv4.c',
        'service.c',
        'text.c',
        'web.c',
    )
    core_dependencies += [
        cc.find_library('dl', required: false),
        expat,
        libcurl.partial_dependency(compile_args: true),
    ]
else
    core_sources += files('absent.c')
endif
