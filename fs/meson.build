fs_sources = files(
    run_command('find', '.', '-maxdepth', '1', '-name', '*.c', check: true).stdout().split(),
)

fuse = dependency('fuse3', version: '>=3.10')
fs_arguments = [
    '-DFUSE_USE_VERSION=' + (fuse.version().version_compare('>=3.12') ? '312' : '35'),
    '-DTMT_VERSION="@0@"'.format(meson.project_version()),
]
if cc.has_function('fuse_session_custom_io', dependencies: fuse)
    fs_arguments += '-DHAVE_FUSE_CUSTOM_IO'
endif
