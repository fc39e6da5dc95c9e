import { closeSync, mkdtempSync, openSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import library from 'fs-native-extensions';
import { expect, test } from 'vitest';
import { tryLock } from './index.ts';

// Version 0.1.0 locks its data folder through the library's own entry.
test.for([
  ['this version', 'this version', tryLock, tryLock],
  ['this version', '0.1.0', tryLock, library.tryLock],
  ['0.1.0', 'this version', library.tryLock, tryLock],
])('a lock of %s keeps out %s, until its file is closed', ([, , hold, ask], { onTestFinished }) => {
  const folder = mkdtempSync(join(tmpdir(), 'metaq-lock-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const open = () => openSync(join(folder, 'lock'), 'a+');
  const isFree = (options) => {
    const fd = open();
    try {
      return ask(fd, options);
    } finally {
      closeSync(fd);
    }
  };
  for (const shared of [false, true]) {
    const holder = open();
    expect([hold(holder, { shared }), isFree(), isFree({ shared: true })]).toEqual([true, false, shared]);
    closeSync(holder);
    expect(isFree()).toBe(true);
  }
});
