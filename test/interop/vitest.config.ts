import { defineConfig } from 'vitest/config';
import base from '../../vitest.config.ts';

export default defineConfig({
  test: {
    ...base.test,
    include: ['test/interop/*.test.ts'],
    exclude: [],
    globalSetup: ['test/interop/global-setup.ts'],
    // A test may run three JVMs, and starting one takes a second or more of a core. Too many at once starve each other.
    maxWorkers: 1,
    maxConcurrency: 4,
    testTimeout: 300_000,
  },
});
