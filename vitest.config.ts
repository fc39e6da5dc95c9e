import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['packages/*/src/**/*.test.ts', 'test/**/*.test.ts', 'examples/*.test.js'],
    // These need more than Node, and have a configuration of their own.
    exclude: ['**/node_modules', 'test/interop'],
    globalSetup: ['test/support/global-setup.ts'],
    // Most tests wait on other processes, so more files than cores can run at once.
    maxWorkers: availableParallelism() + 1,
    // These only end a test that hangs, so they allow for a machine that is busy with other work.
    testTimeout: 180_000,
    hookTimeout: 180_000,
  },
});
