# libcurl is loaded when a URL needs it (see libcurl.h), so only its headers are used here.
libcurl = dependency('libcurl', version: '>=7.78', required: get_option('remote'))
expat = dependency('expat', required: get_option('remote'))
if libcurl.found() and expat.found()
    core_sources += files(
        'address.c',
        'aws_file.c',
        'aws_keys.c',
        'aws_settings.c',
        'cache_space.c',
        'disk_cache.c',
        'environment.c',
        'fetcher.c',
        'http.c',
        'hub_location.c',
        'iso_time.c',
        'libcurl.c',
        'object.c',
        'pin.c',
        'readahead.c',
        'remote.c',
        'reply.c',
        'runner.c',
        'service.c',
        'service_hub.c',
        'service_s3.c',
        'service_web.c',
        'sigv4.c',
        'url_parts.c',
        'version.c',
        'xml.c',
    )
    core_dependencies += [
        cc.find_library('dl', required: false),
        expat,
        libcurl.partial_dependency(compile_args: true),
    ]
else
    core_sources += files('absent.c')
endif
