import { defineConfig, type UserConfig } from 'tsdown';

const libraries = {
  index: 'src/index.ts',
  producer: 'packages/producer/src/index.ts',
  consumer: 'packages/consumer/src/index.ts',
  admin: 'packages/admin/src/index.ts',
  broker: 'packages/server/src/index.ts',
  testing: 'packages/testing/src/index.ts',
};

const programs = {
  cli: 'packages/cli/src/main.ts',
  'install-zookeeper': 'packages/testing/src/install-zookeeper.ts',
};

const shared: UserConfig = {
  platform: 'node',
  fixedExtension: false,
  // The workspaces become part of the package. Everything else stays a dependency.
  deps: { alwaysBundle: [/^@metaq\//], onlyBundle: [] },
  // Without it, the types of a workspace that is reached through node_modules are left out.
  dts: { eager: true },
  // Otherwise the types would import what only private code uses. For code, it would upset the order of loading.
  treeshake: { moduleSideEffects: (id, isExternal) => !isExternal && !id.endsWith('.d.ts') },
  checks: { legacyCjs: false, pluginTimings: false },
  logLevel: 'warn',
};

/** The page that brokers serve, with its libraries inside. It shares their name, so that no build of them lacks it. */
const dashboard: UserConfig = {
  name: 'esm',
  platform: 'browser',
  target: 'es2023',
  entry: { app: 'packages/dashboard/src/main.tsx' },
  tsconfig: 'packages/dashboard/tsconfig.json',
  outDir: 'dist/dashboard',
  deps: { onlyBundle: ['preact', 'uplot'] },
  copy: [
    'packages/dashboard/static/*',
    'node_modules/uplot/dist/uPlot.min.css',
    ...['preact', 'uplot'].map((name) => ({
      from: `node_modules/${name}/LICENSE`,
      rename: `LICENSE.${name}`,
    })),
  ],
  minify: true,
  dts: false,
  checks: { pluginTimings: false },
  logLevel: 'warn',
};

export default defineConfig([
  { ...shared, name: 'esm', format: 'esm', entry: { ...libraries, ...programs } },
  // Node itself takes the ES modules for `require` too. This is for loaders that cannot, such as Jest's.
  { ...shared, name: 'cjs', format: 'cjs', entry: libraries },
  dashboard,
]);
