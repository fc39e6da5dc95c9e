import { defineConfig } from 'vitest/config';
import base from '../../vitest.config.ts';

export default defineConfig({
  test: {
    ...base.test,
    include: ['test/interop/*.test.ts'],
    exclude: [],
    globalSetup: ['test/interop/global-setup.ts'],
    // Group members spend most of their time waiting for their next heartbeat.
    maxConcurrency: 7,
  },
});
