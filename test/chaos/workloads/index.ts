// Every export is a workload, and they run side by side.

export * from './failing.ts';
export * from './plain.ts';
