import { defineConfig, type UserConfig } from 'tsdown';

const libraries = {};

const shared: UserConfig = {
  platform: 'node',
  fixedExtension: false,
  // The workspaces become part of the package. Everything else stays a dependency.
  deps: { alwaysBundle: [/^@metaq\//], onlyBundle: [] },
  logLevel: 'warn',
};

export const esm: UserConfig = {
  ...shared,
  name: 'esm',
  format: 'esm',
  entry: { ...libraries, cli: 'packages/cli/src/main.ts' },
};

export default defineConfig([{ ...esm, dts: false }]);
