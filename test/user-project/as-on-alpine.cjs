// Loaders of native modules know Alpine by this file, and then look for a build of their own for musl.
const fs = require('node:fs');

const { existsSync } = fs;
fs.existsSync = (path) => path === '/etc/alpine-release' || existsSync(path);
