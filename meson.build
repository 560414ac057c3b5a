project(
    'tensormount',
    'c',
    version: '0.1.0',
    license: 'MIT',
    meson_version: '>=0.61',
    default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments(
    '-D_GNU_SOURCE',
    # From the program's own directory, so that an installation can be moved.
    '-DTMT_HELPER_DIRECTORY="@0@"'.format('..' / get_option('libexecdir')),
    cc.get_supported_arguments(
        '-Wformat=2',
        '-Wmissing-prototypes',
        '-Wshadow',
        '-Wstrict-prototypes',
        '-Wundef',
        '-Wvla',
        '-Wwrite-strings',
        # Callbacks have the parameters that their tables give them.
        '-Wno-unused-parameter',
    ),
    language: 'c',
)

if get_option('b_coverage')
    # A confined daemon could not write its counts otherwise.
    add_project_arguments(
        '-DTMT_COVERAGE_DIRECTORY="@0@"'.format(meson.project_build_root()),
        language: 'c',
    )
endif

subdir('core')
subdir('fs')

# Defined here so that it lands at the top of the build directory.
tensormount = executable(
    'tensormount',
    fs_sources,
    c_args: fs_arguments,
    include_directories: 'fs',
    dependencies: [core, fuse],
    install: true,
)

hdf5 = dependency('hdf5', language: 'c', required: get_option('hdf5'))
if hdf5.found()
    executable(
        'tensormount-hdf5',
        hdf5_helper_sources,
        dependencies: [core, hdf5, dependency('liblzf')],
        install: true,
        install_dir: get_option('libexecdir'),
    )
endif

subdir('fs/completions')
subdir('man')
if get_option('tests')
    subdir('tests')
endif
