export * from '../../packages/cli/src/bench/load/index.ts';
