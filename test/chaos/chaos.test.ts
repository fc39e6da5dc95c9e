import { testShortChaos } from '../support/chaos.ts';

// `npm run test:interop` runs the workload that needs Java's client.
testShortChaos('a short run of chaos leaves a sound history', [
  'delays',
  'deletions',
  'failing',
  'pipeline',
  'plain',
]);
