fs_sources = files(
    'background.c',
    'command_cat.c',
    'command_ls.c',
    'command_mount.c',
    'command_unmount.c',
    'command_upkeep.c',
    'direct_mmap.c',
    'invocation.c',
    'main.c',
    'messages.c',
    'reply_reading.c',
    'requests.c',
    'requests_file.c',
    'session.c',
)

fuse = dependency('fuse3', version: '>=3.10')
fs_arguments = [
    '-DFUSE_USE_VERSION=' + (fuse.version().version_compare('>=3.12') ? '312' : '35'),
    '-DTMT_VERSION="@0@"'.format(meson.project_version()),
]
if cc.has_function('fuse_session_custom_io', dependencies: fuse)
    fs_arguments += '-DHAVE_FUSE_CUSTOM_IO'
endif
