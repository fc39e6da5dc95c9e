// Every export is a workload, and they run side by side.
export * from './plain.ts';
