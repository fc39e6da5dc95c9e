import { fileURLToPath } from 'node:url';
import { defineConfig, type Rolldown, type UserConfig } from 'tsdown';

export const clients = {
  index: 'src/index.ts',
  producer: 'packages/producer/src/index.ts',
  consumer: 'packages/consumer/src/index.ts',
  admin: 'packages/admin/src/index.ts',
};

const libraries = {
  ...clients,
  broker: 'packages/server/src/index.ts',
  testing: 'packages/testing/src/index.ts',
};

const programs = {
  cli: 'packages/cli/src/main.ts',
  'install-zookeeper': 'packages/testing/src/install-zookeeper.ts',
};

const LAZY_MODULES = 'packages/common/src/protocol/lazy-modules.ts';

const shared: UserConfig = {
  cwd: fileURLToPath(new URL('.', import.meta.url)),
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

/** Leaves the imports of lazy-modules.ts pointing at its own build. */
const lazyModulesApart: UserConfig['plugins'] = {
  name: 'lazy-modules-apart',
  resolveId: {
    order: 'pre',
    filter: { id: /\/lazy-modules\.ts$/ },
    handler: () => ({ id: './lazy-modules.cjs', external: true }),
  },
};

const FOR_JEST = {
  // It refuses `import()`.
  dynamicImportInCjs: false,
  // Under jsdom it takes a package's build for browsers, and msgpackr's is an ES module.
  paths: { msgpackr: 'msgpackr/index-no-eval' },
};

/** On Node 20, Next.js's file tracer follows `require` to the CommonJS entry, though Node loads the ES module. */
function nameEsModule({ isEntry, fileName, name }: Rolldown.RenderedChunk): string {
  return isEntry && fileName.endsWith('.cjs') ? `0 && require.resolve('./${name}.js');` : '';
}

/** The code of one npm package. The builds named `esm` are all that Node needs to run it. */
export function packageBuilds(
  outDir: string,
  libraries: Record<string, string>,
  programs: Record<string, string> = {},
): UserConfig[] {
  const code: UserConfig = { ...shared, outDir, plugins: lazyModulesApart };
  return [
    { ...code, name: 'esm', format: 'esm', entry: { ...libraries, ...programs } },
    { ...shared, outDir, name: 'esm', format: 'cjs', entry: LAZY_MODULES, dts: false },
    // Node itself takes the ES modules for `require` too. This is for loaders that cannot, such as Jest's.
    {
      ...code,
      name: 'cjs',
      format: 'cjs',
      entry: libraries,
      outputOptions: { ...FOR_JEST, postFooter: nameEsModule },
    },
  ];
}

/** The page that brokers serve, with its libraries inside. It shares their name, so that no build of them lacks it. */
const dashboard: UserConfig = {
  name: 'esm',
  platform: 'browser',
  // A browser asks for a module with an Origin, which behind a proxy may not match the Host.
  format: 'iife',
  outputOptions: { entryFileNames: '[name].js', strict: true },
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

export default defineConfig([...packageBuilds('dist', libraries, programs), dashboard]);
