fs_sources = files(
    'background.c',
    'caching.c',
    'command.c',
    'command_cat.c',
    'command_copy.c',
    'command_diff.c',
    'command_diff_attributes.c',
    'command_ls.c',
    'command_mount.c',
    'command_stats.c',
    'command_unmount.c',
    'command_upkeep.c',
    'command_verify.c',
    'confinement.c',
    'detach.c',
    'direct_mmap.c',
    'help.c',
    'invalidation.c',
    'invocation.c',
    'landlock.c',
    'libfuse.c',
    'main.c',
    'messages.c',
    'mount_table.c',
    'mounter.c',
    'preflight.c',
    'proc.c',
    'progress_bar.c',
    'reply_reading.c',
    'report.c',
    'requests.c',
    'requests_file.c',
    'secrets.c',
    'session.c',
    'table.c',
    'terminal.c',
    'turns.c',
)

fuse = dependency('fuse3', version: '>=3.10')
fs_arguments = [
    '-DFUSE_USE_VERSION=' + (fuse.version().version_compare('>=3.12') ? '312' : '35'),
    '-DTMT_VERSION="@0@"'.format(meson.project_version()),
]
if cc.has_function('fuse_session_custom_io', dependencies: fuse)
    fs_arguments += '-DHAVE_FUSE_CUSTOM_IO'
endif
