import { defineConfig } from 'tsdown';

export default defineConfig({
  entry: {
    main: 'src/main.ts',
    client: 'src/client/main.ts',
    'ceiling-server': 'src/ceiling/server.ts',
    'slow-syncs': 'src/systems/slow-syncs.ts',
  },
  // Every published package loads as its users get it, `metaq` included.
  deps: { neverBundle: [/^(?![./]|@metaq\/)/, '@metaq/testing'] },
  outputOptions: { paths: { '@metaq/testing': 'metaq/testing' } },
  target: 'node20.19',
  dts: false,
  fixedExtension: false,
});
