export * from '@metaq/consumer';
export * from '@metaq/producer';
